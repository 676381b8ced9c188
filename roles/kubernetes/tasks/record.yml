---
- name: Write the cluster's record into the marks
  ansible.builtin.include_role:
    name: kiln.cluster.machines
  vars:
    machines_intent: record
  when: not ansible_check_mode and lookup('kiln.cluster.agenda', 'record_is_stale')
