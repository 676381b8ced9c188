---
- name: Survey the hypervisors
  ansible.builtin.import_role:
    name: kiln.cluster.machines
    tasks_from: steps
  vars: {machines_intent: inspect}

- name: Try to log in to the nodes
  ansible.builtin.import_role:
    name: kiln.cluster.reach
    tasks_from: steps
  vars: {reach_wait: false}

- name: Ask the nodes for their versions and logs
  kiln.cluster.diagnose:
  run_once: true

- name: Fetch the consoles of the nodes that are not well
  ansible.builtin.include_role:
    name: kiln.cluster.reach
    tasks_from: ask
  vars: {reach_question: consoles}  # noqa: var-naming[no-role-prefix]
  when: lookup('kiln.cluster.agenda', 'consoles_wanted')
