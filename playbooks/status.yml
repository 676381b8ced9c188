---
- name: Check the inventory
  hosts: all
  gather_facts: false
  run_once: true
  roles:
    - role: kiln.cluster.preflight
      preflight_operation: status

- name: Look at the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  roles:
    - role: kiln.cluster.machines
      machines_intent: inspect
    - role: kiln.cluster.reach
      reach_wait: false
    - kiln.cluster.status
