---
cluster_name: homelab
cluster_distribution: talos
cluster_vip: 10.0.10.10

talos_version: v1.12.11
talos_extensions: [siderolabs/qemu-guest-agent]

vm_image: talos-iso
vm_tags: [talos]
vm_bridge: vmbr0
vm_vlan: 10
vm_gateway: 10.0.10.1
vm_dns: [10.0.10.1]
