---
libvirt_hosts:
  hosts:
    local: {ansible_connection: local}
control_plane:
  hosts:
    server-1: {vm_ip: 192.168.150.11}
workers:
  hosts:
    agent-1: {vm_ip: 192.168.150.21}
    agent-2: {vm_ip: 192.168.150.22}
