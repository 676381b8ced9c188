---
- name: Write the cluster's record into the marks
  ansible.builtin.include_role:
    name: kiln.cluster.machines
    tasks_from: steps
  vars:
    machines_intent: record
  when: lookup('kiln.cluster.agenda', 'record_is_stale')
