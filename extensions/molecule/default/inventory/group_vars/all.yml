---
cluster_name: molecule
cluster_distribution: none
cluster_state_dir: "{{ lookup('ansible.builtin.env', 'SANDBOX_STATE') }}"
vm_image:
  url: "{{ lookup('ansible.builtin.env', 'SANDBOX_IMAGE') }}"
vm_cpus: 1
vm_memory: 512M
vm_network: molecule
vm_user: tester
vm_boot_timeout: 1800  # for a busy machine
vm_user_data:
  write_files:
    - {path: /etc/from-all, content: everyone}
libvirt_networks:
  molecule: {cidr: 192.168.151.0/24, domain: molecule.test}
