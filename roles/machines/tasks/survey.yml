---
- name: Prepare the survey
  kiln.cluster.survey:
  run_once: true

- name: Survey the hypervisors
  ansible.builtin.include_role:
    name: kiln.cluster.{{ machines_kind }}_vms
    rolespec_validate: false
    tasks_from: survey
  loop: "{{ query('kiln.cluster.agenda', 'busy_kinds') }}"
  loop_control: {loop_var: machines_kind}
