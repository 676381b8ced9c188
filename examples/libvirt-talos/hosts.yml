---
# Talos on this machine: three control-plane nodes behind a floating address, and two workers.
#   ansible-playbook site.yml -i examples/libvirt-talos
libvirt_hosts:
  hosts:
    local: {ansible_connection: local}
control_plane:
  hosts:
    cp-1: {vm_ip: 192.168.160.11}
    cp-2: {vm_ip: 192.168.160.12}
    cp-3: {vm_ip: 192.168.160.13}
workers:
  hosts:
    worker-1: {vm_ip: 192.168.160.21}
    worker-2: {vm_ip: 192.168.160.22}
