---
plugin: kiln.cluster.pools
pools:
  control:
    groups: control_plane
    count: 1
    first_ip: 172.16.0.11/24
    first_id: 1011
    ip_variable: private_ip
    vars: {vm_cpus: 2, vm_memory: 4G}
  web:
    groups: workers
    ip_variable: private_ip
    hypervisors:
      pve-1: {count: 2, first_ip: 172.16.0.110/24, first_id: 1110, vars: {vm_cpus: 2, vm_memory: 4G}}
      pve-2: {count: 1, first_ip: 172.16.0.120/24, first_id: 1120, vars: {vm_cpus: 4, vm_memory: 8G}}
