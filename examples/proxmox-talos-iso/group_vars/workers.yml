---
vm_description: Talos worker with a Ceph OSD
vm_tags__role: [worker]
vm_firmware: uefi
vm_cpu_type: host
vm_cpus: 4
vm_memory: 16G
vm_disk: 64G

# Rook takes the disk that has no filesystem.
vm_extra_disks:
  osd: {size: 200G, format: raw, backup: false}

vm_nics:
  storage: {bridge: vmbr1, vlan: 20, ip: "{{ storage_ip }}"}

talos_patches:
  - machine:
      kernel:
        modules:
          - name: rbd
