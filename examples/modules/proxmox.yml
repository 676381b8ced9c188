---
- name: Build a VM on Proxmox VE
  hosts: localhost
  gather_facts: false
  vars:
    public_key: "{{ lookup('ansible.builtin.file', '~/.ssh/id_ed25519.pub') }}"
  tasks:
    - name: Import the disk, upload the seed, and run the VM
      kiln.cluster.proxmox_snippet_vm:
        api_url: "{{ api_url }}"
        api_token: "{{ api_token }}"
        ca_file: "{{ ca_file | default(omit) }}"
        node: pve1
        name: web
        image: local:import/debian-13.qcow2
        cores: 2
        memory: 1G
        root_disk: {storage: local-lvm, size: 20G}
        nics:
          - {bridge: vmbr0}
        seed:
          user_data: |
            #cloud-config
            {{ {'ssh_authorized_keys': [public_key]} | to_yaml }}
