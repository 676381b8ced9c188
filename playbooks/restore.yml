---
- name: Check the inventory
  hosts: all
  gather_facts: false
  vars: &settings {preflight_operation: restore, kiln_prints_errors: true}
  tasks:
    - name: Resolve and check
      ansible.builtin.import_role: {name: kiln.cluster.preflight, rolespec_validate: false}

- name: Restore the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  vars: *settings
  tasks:
    - name: Found it from the backup
      ansible.builtin.import_role: {name: kiln.cluster.restore, tasks_from: steps}

    - name: Sum up
      ansible.builtin.import_role: {name: kiln.cluster.summary, rolespec_validate: false}
      vars: {summary_after: [restore, kubernetes]}
