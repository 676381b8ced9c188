---
- name: Destroy the cluster
  ansible.builtin.import_playbook: kiln.cluster.destroy
  vars:
    confirm: molecule

- name: Check that nothing is left
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look for domains, networks, pools, files and bridges
      ansible.builtin.command: "{{ item }}"
      loop:
        - virsh --connect qemu:///system list --all --name
        - virsh --connect qemu:///system net-list --all --name
        - virsh --connect qemu:///system pool-list --all --name
        - find /var/lib/libvirt/images /var/lib/libvirt/qemu/nvram -mindepth 1
        - ip -oneline link show type bridge
      register: leftovers
      changed_when: false
      failed_when: leftovers.rc != 0 or leftovers.stdout | trim != ''
