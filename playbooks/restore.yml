---
- name: Check the inventory
  hosts: all
  gather_facts: false
  run_once: true
  roles:
    - role: kiln.cluster.preflight
      preflight_operation: restore

- name: Restore the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  roles:
    - kiln.cluster.restore
    - kiln.cluster.summary
