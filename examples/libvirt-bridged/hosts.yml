---
libvirt_hosts:
  hosts:
    kvm-1: {ansible_host: 192.168.10.2}
    kvm-2: {ansible_host: 192.168.10.3}
vms:
  hosts:
    web-1:
      vm_hypervisor: kvm-1
      vm_bridge: br0
      vm_ip: 192.168.10.21/24
      vm_cpus: 1
      vm_memory: 1G
      vm_disk: 10G
    web-2:
      vm_hypervisor: kvm-2
      vm_bridge: br-lan
      vm_ip: 192.168.10.22/24
      vm_cpus: 2
      vm_memory: 2G
      vm_disk: 20G
    db-1:
      vm_hypervisor: kvm-2
      vm_bridge: br-lan
      vm_ip: 192.168.10.31/24
      vm_gateway: 192.168.10.254
      vm_dns: [192.168.10.53, 192.168.10.1]
      vm_dns_search: [db.example.com, example.com]
      vm_cpus: 4
      vm_memory: 4G
      vm_disk: 100G
