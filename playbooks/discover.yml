---
- name: Check the inventory
  hosts: all
  gather_facts: false
  vars: &settings {preflight_operation: discover, kiln_prints_errors: true}
  tasks:
    - name: Resolve and check
      ansible.builtin.import_role: {name: kiln.cluster.preflight, rolespec_validate: false}

- name: Discover what runs there
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  vars: *settings
  tasks:
    - name: Write it down as an inventory
      ansible.builtin.import_role: {name: kiln.cluster.discover, rolespec_validate: false}
