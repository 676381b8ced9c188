---
libvirt_hosts:
  hosts:
    local: {ansible_connection: local}
