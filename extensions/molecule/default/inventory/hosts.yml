---
libvirt_hosts:
  hosts:
    local: {ansible_connection: local}
control_plane:
  hosts:
    server-1: {vm_ip: 192.168.151.11, vm_disk: 4G}
workers:
  hosts:
    # No address: Kiln has to find the one that DHCP hands out.
    agent-1: {vm_disk: 6G}
