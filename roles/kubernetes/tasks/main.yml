---
- name: Hand over to the distribution
  ansible.builtin.include_role:
    name: kiln.cluster.{{ lookup('kiln.cluster.agenda', 'distribution') }}
  when: lookup('kiln.cluster.agenda', 'distribution') != 'none'

- name: Remove and restart nodes, one at a time
  ansible.builtin.import_role:
    name: kiln.cluster.rolling
