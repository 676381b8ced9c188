---
vm_description: Talos control plane
vm_tags__role: [control-plane]
vm_firmware: bios
vm_cpu_type: x86-64-v2-AES
vm_cpus: 2
vm_memory: 4G
vm_disk: 32G
