---
proxmox_hosts:
  hosts:
    pve1:
control_plane:
  hosts:
    server-1: {vm_ip: 192.168.1.211/24}
workers:
  hosts:
    agent-1: {vm_ip: 192.168.1.221/24}
    agent-2: {vm_ip: 192.168.1.222/24}
