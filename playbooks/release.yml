---
- name: Check the inventory
  hosts: all
  gather_facts: false
  vars: &settings {preflight_operation: release, kiln_prints_errors: true}
  tasks:
    - name: Resolve and check
      ansible.builtin.import_role: {name: kiln.cluster.preflight, rolespec_validate: false}

- name: Release the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  vars: *settings
  tasks:
    - name: Take its marks off
      ansible.builtin.import_role: {name: kiln.cluster.release, tasks_from: steps}

    - name: Sum up
      ansible.builtin.import_role: {name: kiln.cluster.summary, rolespec_validate: false}
      vars: {summary_after: [release]}
