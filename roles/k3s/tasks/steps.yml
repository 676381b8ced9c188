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
