---
cluster_name: lab
vm_image: debian-13
vm_cpus: 2
vm_memory: 2G
vm_disk: 20G
vm_network: lab
libvirt_networks:
  lab: {cidr: 192.168.150.0/24}
