---
- name: Ask libvirt about guests
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Read addresses and consoles
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_guest_info
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'guests') }}"
      loop_control: {label: "{{ item.hypervisor }}"}
