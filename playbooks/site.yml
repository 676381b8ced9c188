---
- name: Check the inventory
  hosts: all
  run_once: true
  gather_facts: false
  roles:
    - kiln.cluster.preflight

- name: Build the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  tasks:
    - name: Make the VMs match the inventory
      ansible.builtin.import_role:
        name: kiln.cluster.machines

    - name: Wait for the nodes
      ansible.builtin.import_role:
        name: kiln.cluster.reach

    - name: Bring up Kubernetes, and roll removals and restarts
      ansible.builtin.include_role:
        name: kiln.cluster.kubernetes
      when: ansible_check_mode or lookup('kiln.cluster.agenda', 'nodes_are_up')

    - name: Sum up
      ansible.builtin.import_role:
        name: kiln.cluster.summary
