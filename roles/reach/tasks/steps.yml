---
- name: Reach the nodes
  tags: ["{{ ['vms', 'kubernetes'] | difference(ansible_skip_tags) }}"]
  block:
    - name: Find the addresses that DHCP gave out
      ansible.builtin.include_tasks: ask.yml
      vars: {reach_question: addresses}
      when: lookup('kiln.cluster.agenda', 'addresses_wanted')

    - name: Log in
      ansible.builtin.import_tasks: log_in.yml

    - name: Hand the nodes over to Ansible
      ansible.builtin.set_fact:  # noqa: var-naming[no-role-prefix]
        ansible_connection: "{{ item.ansible_connection }}"
        ansible_host: "{{ item.ansible_host }}"
        ansible_port: "{{ item.ansible_port | default(omit) }}"
        ansible_user: "{{ item.ansible_user }}"
        ansible_host_key_checking: "{{ item.ansible_host_key_checking }}"
        ansible_ssh_common_args: "{{ item.ansible_ssh_common_args }}"
        ansible_ssh_extra_args: "{{ item.ansible_ssh_extra_args | default(omit) }}"
        ansible_control_path_dir: "{{ item.ansible_control_path_dir }}"
        kiln_hypervisor: "{{ item.kiln_hypervisor }}"
        kiln_address: "{{ item.kiln_address }}"
        kiln_ssh_args: "{{ item.kiln_ssh_args | default(omit) }}"
      loop: "{{ query('kiln.cluster.agenda', 'hand_over') }}"
      loop_control: {label: "{{ item.name }}"}
      delegate_to: "{{ item.name }}"
      delegate_facts: true
      run_once: true

    - name: Look into silent nodes, and run the others' own tasks
      ansible.builtin.include_tasks: afterwards.yml
      when: lookup('kiln.cluster.agenda', 'consoles_wanted') or lookup('kiln.cluster.agenda', 'before_kubernetes') != {}
