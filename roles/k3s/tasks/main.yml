---
- name: Bring up k3s
  tags: [kubernetes]
  block:
    - name: Found the cluster, if there is none
      kiln.cluster.k3s:
        step: found
      run_once: true

    - name: Record the founding, before any other node joins
      ansible.builtin.import_role:
        name: kiln.cluster.kubernetes
        tasks_from: record

    - name: Install, configure and join the nodes
      kiln.cluster.k3s:
        step: converge
      run_once: true

    - name: Fail if the role could not do its job
      ansible.builtin.include_role: {name: kiln.cluster.summary, tasks_from: verdict}
      vars: {summary_role: k3s}  # noqa: var-naming[no-role-prefix]
      when: not kiln_keep_going | default(false) | bool
