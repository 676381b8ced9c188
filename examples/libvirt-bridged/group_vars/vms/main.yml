---
vm_image: ubuntu-24.04
vm_firmware: uefi
vm_cpu_type: host
vm_display: vnc
vm_autostart: true

# A host's own value in hosts.yml replaces these.
vm_gateway: 192.168.10.1
vm_dns: [192.168.10.1]
vm_dns_search: [example.com]

vm_user: ops
vm_password_hash: "{{ vault_password_hash }}"
# vm_ssh_keys: ~/.ssh/id_ed25519.pub
vm_user_data: group_vars/vms/user-data.yml.j2
