---
- name: Roll through the nodes
  ansible.builtin.include_tasks: roll.yml
  when: lookup('kiln.cluster.agenda', 'rolls')

- name: Keep the marks current
  ansible.builtin.import_role:
    name: kiln.cluster.kubernetes
    tasks_from: record

- name: Go on with what the turns have made due
  ansible.builtin.include_tasks: sequel.yml
  when: lookup('kiln.cluster.agenda', 'joins_next') or lookup('kiln.cluster.agenda', 'rolls_next')
