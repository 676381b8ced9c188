---
- name: Survey the hypervisors
  ansible.builtin.import_role: {name: kiln.cluster.machines, tasks_from: steps}
  vars: {machines_intent: inspect}  # noqa: var-naming[no-role-prefix]

- name: Try the nodes
  ansible.builtin.import_role: {name: kiln.cluster.reach, tasks_from: steps}
  vars: {reach_wait: false}  # noqa: var-naming[no-role-prefix]

- name: Let go of the nodes
  kiln.cluster.release:
  run_once: true

- name: Take the marks off
  ansible.builtin.import_role: {name: kiln.cluster.machines, tasks_from: steps}
  vars: {machines_intent: release}  # noqa: var-naming[no-role-prefix]
