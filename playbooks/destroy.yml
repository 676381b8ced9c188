---
- name: Check the inventory
  hosts: all
  run_once: true
  gather_facts: false
  roles:
    - role: kiln.cluster.preflight
      preflight_operation: destroy

- name: Destroy the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  roles:
    - role: kiln.cluster.machines
      machines_intent: destroy
    - kiln.cluster.summary
