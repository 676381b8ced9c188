---
- name: Survey the hypervisors
  ansible.builtin.import_role: {name: kiln.cluster.machines, tasks_from: steps}
  vars: {machines_intent: inspect}  # noqa: var-naming[no-role-prefix]

- name: Learn the cluster, and take over its nodes
  kiln.cluster.adopt:
  run_once: true

- name: Mark the machines
  ansible.builtin.import_role: {name: kiln.cluster.machines, tasks_from: steps}
  vars: {machines_intent: adopt}  # noqa: var-naming[no-role-prefix]

- name: Hand the nodes over
  ansible.builtin.import_role: {name: kiln.cluster.reach, tasks_from: steps}
  vars: {reach_wait: false}  # noqa: var-naming[no-role-prefix]
