---
- name: Find the addresses that DHCP gave out
  ansible.builtin.include_tasks: ask.yml
  vars: {reach_question: addresses}
  when: lookup('kiln.cluster.agenda', 'addresses_wanted')

- name: Log in
  ansible.builtin.import_tasks: log_in.yml

- name: Stop if a node that was asked for by name is silent
  ansible.builtin.include_tasks: ask.yml
  vars: {reach_question: consoles, reach_required: "{{ reach_names }}"}
  when: reach_names | default([]) | length > 0 and lookup('kiln.cluster.agenda', 'consoles_wanted')
