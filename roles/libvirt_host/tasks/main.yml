---
- name: Prepare the host
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Identify the distribution
      kiln.cluster.batch:
        module: ansible.builtin.setup
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'facts') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Enable EPEL
      kiln.cluster.batch:
        module: ansible.builtin.command
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'repositories') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Install libvirt, QEMU and firmware
      kiln.cluster.batch:
        module: ansible.builtin.command
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'packages') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Start libvirt, now and at boot
      kiln.cluster.batch:
        module: ansible.builtin.command
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'services') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Start the cluster's pool
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_pool
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'pool') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Read what exists
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_info
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'survey again') }}"
      loop_control: {label: "{{ item.hypervisor }}"}
