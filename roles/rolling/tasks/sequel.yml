---
- name: Create the VMs that are missing
  ansible.builtin.include_role:
    name: kiln.cluster.machines
    tasks_from: steps
  vars: {machines_intent: converge, machines_names: []}
  when: lookup('kiln.cluster.agenda', 'builds_next')

- name: Wait for the guests
  ansible.builtin.include_role:
    name: kiln.cluster.reach
    tasks_from: steps
  vars: {reach_wait: true, reach_names: []}
  when: lookup('kiln.cluster.agenda', 'joins_next')

- name: Join the nodes
  ansible.builtin.include_role:
    name: kiln.cluster.kubernetes
    tasks_from: steps
  when: lookup('kiln.cluster.agenda', 'joins_next')

- name: Take the next round of turns
  ansible.builtin.include_tasks: steps.yml
  when: lookup('kiln.cluster.agenda', 'rolls_next')
