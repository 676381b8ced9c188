---
vm_memory: 3G

# NAME__anything adds to what all nodes have.
talos_extensions__storage: [siderolabs/iscsi-tools]
talos_patches__workers:
  - machine:
      kubelet:
        extraConfig:
          maxPods: 200

node_labels:
  node-role.kubernetes.io/worker: ""
