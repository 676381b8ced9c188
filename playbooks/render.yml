---
- name: Render the nodes' configs
  hosts: all
  gather_facts: false
  tasks:
    - name: Render
      ansible.builtin.import_role: {name: kiln.cluster.render, rolespec_validate: false}
