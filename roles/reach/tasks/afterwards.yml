---
- name: Fetch the consoles of silent nodes, and stop if one was asked for by name
  ansible.builtin.include_tasks: ask.yml
  vars: {reach_question: consoles, reach_required: "{{ reach_names | default([]) }}"}
  when: lookup('kiln.cluster.agenda', 'consoles_wanted')

- name: Run the nodes' own tasks that come before Kubernetes
  ansible.builtin.include_tasks:
    file: "{{ reach_hook }}"
    apply: {any_errors_fatal: true}
  loop: "{{ lookup('kiln.cluster.agenda', 'before_kubernetes').get(inventory_hostname, []) }}"
  loop_control: {loop_var: reach_hook}
