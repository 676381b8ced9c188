---
- name: Make the hypervisors match the plan
  # Any stage needs the survey, and the plan leaves out the steps of the others.
  tags: ["{{ ['hosts', 'images', 'vms', 'kubernetes'] | difference(ansible_skip_tags) }}"]
  block:
    - name: Survey
      ansible.builtin.import_tasks: survey.yml

    - name: Plan
      kiln.cluster.plan:
        intent: "{{ machines_intent | default('converge') }}"
        names: "{{ machines_names | default([]) }}"
      run_once: true

    - name: Apply the plan
      ansible.builtin.include_role:
        name: kiln.cluster.{{ machines_kind }}_vms
        rolespec_validate: false
      loop: "{{ query('kiln.cluster.agenda', 'busy_kinds') }}"
      loop_control: {loop_var: machines_kind}

    - name: Take in the results
      kiln.cluster.settle:
        strict: "{{ machines_names | default([]) | length > 0 }}"
      run_once: true

    - name: Make sure that nothing is left
      ansible.builtin.include_tasks: verify.yml
      when: machines_intent | default('') == 'destroy' and lookup('kiln.cluster.agenda', 'destroy_is_unproven')

    - name: Fail if the role could not do its job
      ansible.builtin.include_role: {name: kiln.cluster.summary, tasks_from: verdict}
      vars: {summary_role: machines}  # noqa: var-naming[no-role-prefix]
      when: not kiln_keep_going | default(false) | bool
