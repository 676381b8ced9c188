---
- name: Check the inventory
  hosts: all
  gather_facts: false
  vars: &settings {preflight_operation: rotate, kiln_prints_errors: true}
  tasks:
    - name: Resolve and check
      ansible.builtin.import_role: {name: kiln.cluster.preflight, rolespec_validate: false}

- name: Rotate the secrets
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  vars: *settings
  tasks:
    - name: Survey the hypervisors
      ansible.builtin.import_role: {name: kiln.cluster.machines, tasks_from: steps}
      vars: {machines_intent: inspect}

    - name: Try the nodes
      ansible.builtin.import_role: {name: kiln.cluster.reach, tasks_from: steps}
      vars: {reach_wait: false}

    - name: Renew them, pass by pass
      ansible.builtin.import_role: {name: kiln.cluster.rotate, tasks_from: steps}

    - name: Sum up
      ansible.builtin.import_role: {name: kiln.cluster.summary, rolespec_validate: false}
      vars: {summary_after: [rotate]}
