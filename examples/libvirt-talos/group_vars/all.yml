---
cluster_name: talos
cluster_distribution: talos
cluster_vip: 192.168.160.10
cluster_schedule_on_control_plane: false

talos_version: v1.12.11
talos_kubernetes_version: v1.34.1
talos_extensions: [siderolabs/qemu-guest-agent]
talos_patches:
  - machine:
      sysctls:
        fs.inotify.max_user_instances: "1024"

vm_cpus: 2
vm_memory: 2G
vm_disk: 20G
vm_network: talos
libvirt_networks:
  talos: {cidr: 192.168.160.0/24}
