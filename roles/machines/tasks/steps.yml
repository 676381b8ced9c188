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

    - name: Apply the plan, if it has work
      ansible.builtin.include_tasks: apply.yml
      when: lookup('kiln.cluster.agenda', 'has_work')
