---
# Three k3s nodes on one Proxmox VE node, with nothing but an API token. docs/proxmox.md shows how to make one.
#
#   export PROXMOX_API_TOKEN='kiln@pve!kiln=...'
#   ansible-playbook -i examples/proxmox-k3s site.yml
cluster_name: lab
vm_image: debian-13
vm_cpus: 2
vm_memory: 2G
vm_disk: 20G
vm_bridge: vmbr0
vm_gateway: 192.168.1.1
