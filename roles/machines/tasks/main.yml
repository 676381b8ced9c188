---
- name: Prepare the survey
  kiln.cluster.survey:
  run_once: true

- name: Survey the hypervisors
  ansible.builtin.include_role:
    name: kiln.cluster.{{ machines_kind }}_vms
    tasks_from: survey
  loop: "{{ query('kiln.cluster.agenda', 'busy_kinds') }}"
  loop_control: {loop_var: machines_kind}

- name: Plan
  kiln.cluster.plan:
    intent: "{{ machines_intent | default('converge') }}"
    names: "{{ machines_names | default([]) }}"
  run_once: true

- name: Apply the plan
  ansible.builtin.include_role:
    name: kiln.cluster.{{ machines_kind }}_vms
  loop: "{{ query('kiln.cluster.agenda', 'busy_kinds') }}"
  loop_control: {loop_var: machines_kind}

- name: Take in the results
  kiln.cluster.settle:
    strict: "{{ machines_names | default([]) | length > 0 }}"
  run_once: true
