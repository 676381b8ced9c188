---
- name: Bring up Talos
  tags: [kubernetes]
  block:
    - name: Write the kubeconfig and talosconfig
      kiln.cluster.talos_credentials:
      run_once: true

    - name: Configure the control plane
      kiln.cluster.talos_config:
        role: control_plane
      run_once: true

    - name: Found the cluster, once
      kiln.cluster.talos_bootstrap:
      run_once: true

    - name: Record the founding in the marks
      ansible.builtin.import_role:
        name: kiln.cluster.kubernetes
        tasks_from: record

    - name: Configure the workers
      kiln.cluster.talos_config:
        role: worker
      run_once: true

    - name: Wait for etcd, the Kubernetes API and the nodes
      kiln.cluster.talos_ready:
      run_once: true

    - name: Fetch the consoles of silent nodes
      ansible.builtin.include_role:
        name: kiln.cluster.reach
        tasks_from: ask
      vars: {reach_question: consoles}  # noqa: var-naming[no-role-prefix]
      when: lookup('kiln.cluster.agenda', 'consoles_wanted')
