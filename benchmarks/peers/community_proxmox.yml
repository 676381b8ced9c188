---
- name: Create and start the VMs with community.proxmox
  hosts: all
  gather_facts: false
  module_defaults:
    group/community.proxmox.proxmox: "{{ api }}"
  tasks:
    - name: Create the VM
      community.proxmox.proxmox_kvm: &vm
        node: pve1
        vmid: "{{ vmid }}"
        name: "{{ inventory_hostname }}"
        cores: 2
        memory: 2048
        scsi: {scsi0: "local-lvm:0,import-from={{ image }}"}
        ide: {ide2: "local-lvm:cloudinit"}
        net: {net0: "virtio,bridge=vmbr0"}
        ipconfig: {ipconfig0: "ip={{ address }}/20"}
        ciuser: kiln
      register: created

    # Creating compares nothing, so a playbook that is to correct drift needs this task too.
    - name: Update the VM # noqa: no-handler
      community.proxmox.proxmox_kvm:
        <<: *vm
        update: true
      when: not created.changed

    - name: Grow its disk
      community.proxmox.proxmox_disk:
        vmid: "{{ vmid }}"
        disk: scsi0
        size: 20G
        state: resized

    - name: Start it
      community.proxmox.proxmox_kvm:
        node: pve1
        vmid: "{{ vmid }}"
        state: started
