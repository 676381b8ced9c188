---
vm_cpus: 4
vm_memory: 4G
vm_disk: 40G
