---
- name: Survey the hypervisors
  ansible.builtin.import_role: {name: kiln.cluster.machines, tasks_from: steps}
  vars: {machines_intent: inspect}  # noqa: var-naming[no-role-prefix]

- name: Ask the nodes, and write the inventory
  kiln.cluster.discover:
  run_once: true
