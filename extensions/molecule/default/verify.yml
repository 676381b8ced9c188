---
- name: Check each guest from the inside
  hosts: control_plane:workers
  gather_facts: false
  vars:
    # What a user's own playbook gets from the overlay in the state folder.
    overlay: "{{ (lookup('ansible.builtin.file', cluster_state_dir ~ '/inventory.yml') | from_yaml).all.hosts }}"
    ansible_user: "{{ overlay[inventory_hostname].ansible_user }}"
    ansible_ssh_common_args: "{{ overlay[inventory_hostname].ansible_ssh_common_args }} -o StrictHostKeyChecking=yes"
    peer: "{{ ansible_play_hosts_all | difference([inventory_hostname]) | first }}"
    seen: "{{ report.stdout | from_yaml }}"
  tasks:
    # One shell command, because Python is slow in an emulated guest.
    - name: Ask over SSH, with host key checking on
      ansible.builtin.raw: |
        echo "hostname: $(hostname)"
        echo "user: $(whoami)"
        echo "sudo: $(sudo -n whoami 2>/dev/null)"
        echo "addresses: $(hostname -I)"
        echo "gateway: $(ip route show default | cut -d ' ' -f 3)"
        echo "peer_by_name: $(getent ahostsv4 {{ peer }} | head -n 1 | cut -d ' ' -f 1)"
        echo "peer_by_domain: $(getent ahostsv4 {{ peer }}.molecule.test | head -n 1 | cut -d ' ' -f 1)"
        echo "root_size: $(findmnt --noheadings --bytes --output SIZE /)"
        echo "user_data: [$(cat /etc/from-all), $(cat /etc/from-group)]"
        echo "cloud_init_errors: $(tr -d '\n' </run/cloud-init/result.json)"
      register: report
      changed_when: false

    - name: Compare with the inventory
      ansible.builtin.assert:
        that:
          - seen.hostname == inventory_hostname
          - seen.user == 'tester' and seen.sudo == 'root'
          - seen.addresses == vm_ip | default(overlay[inventory_hostname].kiln_address)
          - seen.gateway == '192.168.151.1'
          - seen.peer_by_name == overlay[peer].kiln_address
          - seen.peer_by_domain == overlay[peer].kiln_address
          - seen.root_size > 0.9 * (vm_disk | human_to_bytes)
          - seen.user_data == ['everyone', group_names | intersect(['control_plane', 'workers']) | first]
          - seen.cloud_init_errors.v1.errors == []
        fail_msg: "{{ report.stdout }}"
