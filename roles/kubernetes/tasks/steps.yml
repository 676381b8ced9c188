---
- name: Bring up Kubernetes
  tags: [kubernetes]
  block:
    - name: Hand over to the distribution, and then apply the manifests and charts
      ansible.builtin.include_role:
        name: kiln.cluster.{{ kubernetes_role }}
        tasks_from: steps
      loop: "{{ query('kiln.cluster.agenda', 'kubernetes_roles') }}"
      loop_control: {loop_var: kubernetes_role}

    - name: Remove and restart nodes, one at a time
      ansible.builtin.import_role:
        name: kiln.cluster.rolling
        tasks_from: steps
