---
- name: Define the VMs with community.libvirt
  hosts: all
  gather_facts: false
  tasks:
    - name: Create the overlay
      community.libvirt.virt_volume:
        pool: peers
        state: present
        xml: "{{ lookup('ansible.builtin.file', 'overlay.xml') | replace('@NAME@', inventory_hostname) }}"

    - name: Create the seed
      community.libvirt.virt_volume:
        pool: peers
        command: create_cidata_cdrom
        name: "{{ inventory_hostname }}.iso"
        cloudinit_config:
          METADATA: {instance-id: "{{ inventory_hostname }}"}
          USERDATA: {hostname: "{{ inventory_hostname }}"}
          NETWORK_CONFIG: {version: 2, ethernets: {eth0: {addresses: ["{{ address }}/20"]}}}

    - name: Define the domain
      community.libvirt.virt:
        command: define
        xml: "{{ lookup('ansible.builtin.file', 'domain.xml') | replace('@NAME@', inventory_hostname) }}"
