---
- name: Check the inventory
  hosts: all
  gather_facts: false
  vars: &settings {preflight_operation: site, kiln_prints_errors: true}
  tasks:
    - name: Resolve and check
      ansible.builtin.import_role: {name: kiln.cluster.preflight, rolespec_validate: false}

- name: Build the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  vars: *settings
  tasks:
    - name: Make the VMs match the inventory
      ansible.builtin.import_role: {name: kiln.cluster.machines, tasks_from: steps}

    - name: Wait for the nodes
      ansible.builtin.import_role: {name: kiln.cluster.reach, tasks_from: steps}

    - name: Bring up Kubernetes, and roll removals and restarts
      ansible.builtin.include_role: {name: kiln.cluster.kubernetes, tasks_from: steps}
      when: lookup('kiln.cluster.agenda', 'kubernetes_is_due')
      tags: [kubernetes]

    - name: Sum up
      ansible.builtin.import_role: {name: kiln.cluster.summary, rolespec_validate: false}
      vars: {summary_after: [reach, kubernetes]}
