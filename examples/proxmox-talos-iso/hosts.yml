---
# Talos installed from its ISO on three Proxmox nodes, with a raw disk on each worker for Rook Ceph.
#   PROXMOX_API_TOKEN='kiln@pve!ansible=...' ansible-playbook site.yml -i examples/proxmox-talos-iso
proxmox_hosts:
  hosts:
    pve-1:
    pve-2:
    pve-3:
control_plane:
  hosts:
    cp-1: {vm_hypervisor: pve-1, vm_id: 801, vm_ip: 10.0.10.11/24, vm_mac: "bc:24:11:0a:08:01"}
    cp-2: {vm_hypervisor: pve-2, vm_id: 802, vm_ip: 10.0.10.12/24, vm_mac: "bc:24:11:0a:08:02"}
    cp-3: {vm_hypervisor: pve-3, vm_id: 803, vm_ip: 10.0.10.13/24, vm_mac: "bc:24:11:0a:08:03"}
workers:
  hosts:
    worker-1:
      vm_hypervisor: pve-1
      vm_id: 811
      vm_ip: 10.0.10.21/24
      vm_mac: "bc:24:11:0a:08:11"
      storage_ip: 10.0.20.21/24
    worker-2:
      vm_hypervisor: pve-2
      vm_id: 812
      vm_ip: 10.0.10.22/24
      vm_mac: "bc:24:11:0a:08:12"
      storage_ip: 10.0.20.22/24
    worker-3:
      vm_hypervisor: pve-3
      vm_id: 813
      vm_ip: 10.0.10.23/24
      vm_mac: "bc:24:11:0a:08:13"
      storage_ip: 10.0.20.23/24
