---
- name: Log in to the nodes
  kiln.cluster.reach:
    names: "{{ reach_names | default([]) }}"
    wait: "{{ reach_wait | default(true) }}"
  run_once: true

- name: See whether silent nodes have taken another lease, and try again
  ansible.builtin.include_tasks: "{{ reach_step }}.yml"
  vars: {reach_question: addresses}
  loop: [ask, log_in]
  loop_control: {loop_var: reach_step}
  when: lookup('kiln.cluster.agenda', 'addresses_doubted')
