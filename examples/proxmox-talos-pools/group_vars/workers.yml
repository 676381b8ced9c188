---
node_labels:
  project.io/node-pool: "{{ pool_name }}"
  topology.kubernetes.io/zone: "{{ vm_hypervisor }}"
