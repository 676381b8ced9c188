---
- name: Bring up Kubernetes
  tags: [kubernetes]
  block:
    - name: Hand over to the distribution
      ansible.builtin.include_role:
        name: kiln.cluster.{{ lookup('kiln.cluster.agenda', 'distribution') }}
        tasks_from: steps
      when: query('kiln.cluster.agenda', 'distribution') | reject('eq', 'none') | length > 0

    - name: Apply the manifests and charts
      kiln.cluster.addons:
      run_once: true
      when: lookup('kiln.cluster.agenda', 'addons_are_due')

    - name: Remove and restart nodes, one at a time
      ansible.builtin.import_role:
        name: kiln.cluster.rolling
        tasks_from: steps
