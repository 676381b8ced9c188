---
# Talos node pools per zone, cloned from a template named `talos` that holds a nocloud disk image.
# Snippets are written over SSH, so Ansible must be able to log in to each Proxmox node.
#   PROXMOX_API_TOKEN='kiln@pve!ansible=...' ansible-playbook site.yml -i examples/proxmox-talos-pools
proxmox_hosts:
  hosts:
    pve-1: {ansible_host: pve-1.example.com}
    pve-2: {ansible_host: pve-2.example.com}
