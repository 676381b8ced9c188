---
- name: Prepare the host
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Install and start libvirt, QEMU and the pools
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'setup') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}
