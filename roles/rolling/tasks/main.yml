---
- name: Take the nodes in turns
  tags: [kubernetes]
  block:
    - name: Plan the turns
      kiln.cluster.rolling:
        phase: plan
      run_once: true

    - name: Roll through the nodes
      ansible.builtin.include_tasks: roll.yml
      when: lookup('kiln.cluster.agenda', 'rolls')

    - name: Keep the marks current
      ansible.builtin.import_role:
        name: kiln.cluster.kubernetes
        tasks_from: record

    - name: Fail if the role could not do its job
      ansible.builtin.include_role: {name: kiln.cluster.summary, tasks_from: verdict}
      vars: {summary_role: rolling}  # noqa: var-naming[no-role-prefix]
      when: not kiln_keep_going | default(false) | bool
