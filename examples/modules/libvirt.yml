---
- name: Build a VM on this machine's libvirt
  hosts: localhost
  gather_facts: false
  vars:
    base: /var/lib/libvirt/images/debian-13.qcow2
    public_key: "{{ lookup('ansible.builtin.file', '~/.ssh/id_ed25519.pub') }}"
  module_defaults:
    group/kiln.cluster.libvirt: {uri: "qemu:///system"}
  tasks:
    - name: Make a root disk on the base image
      kiln.cluster.libvirt_overlay_volume:
        name: web.qcow2
        base: "{{ base }}"
        size: 20G
      register: root

    - name: Write its seed
      kiln.cluster.cloudinit_seed:
        pool: default
        name: web-seed.iso
        meta_data: {instance-id: web-1, local-hostname: web}
        user_data: |
          #cloud-config
          {{ {'ssh_authorized_keys': [public_key]} | to_yaml }}
      register: seed

    - name: Run the VM
      kiln.cluster.libvirt_domain:
        name: web
        state: running
        cpus: 2
        memory: 1G
        disks:
          # In check mode, a volume that is yet to be made has no path.
          - {name: root, path: "{{ root.path | default('web.qcow2') }}"}
          - {name: seed, path: "{{ seed.path | default('web-seed.iso') }}", device: cdrom}
        nics:
          - {name: lan, network: default}
