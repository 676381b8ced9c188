---
- name: Bring up Kubernetes
  tags: [kubernetes]
  block:
    - name: Hand over to the distribution
      ansible.builtin.include_role:
        name: kiln.cluster.{{ lookup('kiln.cluster.agenda', 'distribution') }}
        rolespec_validate: false
      when: query('kiln.cluster.agenda', 'distribution') | reject('eq', 'none') | length > 0

    - name: Remove and restart nodes, one at a time
      ansible.builtin.import_role:
        name: kiln.cluster.rolling
        rolespec_validate: false

    - name: Fail if the role could not do its job
      ansible.builtin.include_role: {name: kiln.cluster.summary, tasks_from: verdict}
      vars: {summary_role: kubernetes}  # noqa: var-naming[no-role-prefix]
      when: not kiln_keep_going | default(false) | bool
