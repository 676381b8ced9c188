---
requires_ansible: ">=2.19.0"

# A play gives the connection once: `module_defaults: {group/kiln.cluster.libvirt: {uri: ...}}`.
action_groups:
  libvirt:
    - cloudinit_seed
    - libvirt_base_image
    - libvirt_domain
    - libvirt_file_volume
    - libvirt_guest_info
    - libvirt_info
    - libvirt_move
    - libvirt_network
    - libvirt_overlay_volume
    - libvirt_pool
  proxmox:
    - proxmox_bridge
    - proxmox_guest_info
    - proxmox_image
    - proxmox_info
    - proxmox_snippet_vm
