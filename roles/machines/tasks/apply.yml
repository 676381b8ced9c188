---
- name: Send the batches
  ansible.builtin.include_role:
    name: kiln.cluster.{{ machines_kind }}_vms
    rolespec_validate: false
  loop: "{{ query('kiln.cluster.agenda', 'busy_kinds') }}"
  loop_control: {loop_var: machines_kind}

- name: Mark and clear the machines that are no VMs
  kiln.cluster.bare:
  run_once: true
  when: lookup('kiln.cluster.agenda', 'has_chores')

- name: Take in the results
  kiln.cluster.settle:
    strict: "{{ machines_names | default([]) | length > 0 }}"
  run_once: true

- name: Make sure that nothing is left
  ansible.builtin.include_tasks: verify.yml
  when: machines_intent | default('') == 'destroy' and lookup('kiln.cluster.agenda', 'destroy_is_unproven')
