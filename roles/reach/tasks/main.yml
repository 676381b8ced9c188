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

    - name: Fetch the consoles of silent nodes, and stop if one was asked for by name
      ansible.builtin.include_tasks: ask.yml
      vars: {reach_question: consoles, reach_required: "{{ reach_names | default([]) }}"}
      when: lookup('kiln.cluster.agenda', 'consoles_wanted')

    - name: Fail if the role could not do its job
      ansible.builtin.include_role: {name: kiln.cluster.summary, tasks_from: verdict}
      vars: {summary_role: reach}  # noqa: var-naming[no-role-prefix]
      when: not kiln_keep_going | default(false) | bool

    - name: Run the nodes' own tasks that come before Kubernetes
      ansible.builtin.include_tasks:
        file: "{{ reach_hook }}"
        apply: {any_errors_fatal: true}
      loop: "{{ lookup('kiln.cluster.agenda', 'before_kubernetes').get(inventory_hostname, []) }}"
      loop_control: {loop_var: reach_hook}
