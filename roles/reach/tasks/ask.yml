---
- name: Prepare to ask for {{ reach_question }}
  kiln.cluster.survey:
    of: "{{ reach_question }}"
    wait: "{{ reach_wait | default(true) }}"
  run_once: true

- name: Ask the hypervisors
  ansible.builtin.include_role:
    name: kiln.cluster.{{ reach_kind }}_vms
    rolespec_validate: false
    tasks_from: guests
  loop: "{{ query('kiln.cluster.agenda', 'busy_kinds') }}"
  loop_control: {loop_var: reach_kind}

- name: Take in the answers
  kiln.cluster.settle:
    require: "{{ reach_required | default([]) }}"
  run_once: true
