---
- name: Check the inventory
  hosts: all
  gather_facts: false
  vars: &settings {preflight_operation: destroy, kiln_prints_errors: true}
  tasks:
    - name: Resolve and check
      ansible.builtin.import_role: {name: kiln.cluster.preflight, rolespec_validate: false}

- name: Destroy the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  vars: *settings
  tasks:
    - name: Delete all that bears its mark
      ansible.builtin.import_role: {name: kiln.cluster.machines, tasks_from: steps}
      vars: {machines_intent: destroy}

    - name: Sum up
      ansible.builtin.import_role: {name: kiln.cluster.summary, rolespec_validate: false}
