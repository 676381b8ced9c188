---
vm_cpus: 2
vm_memory: 2G
vm_disk: 20G
