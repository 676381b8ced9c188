---
- name: Ask libvirt about guests
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Read addresses and consoles
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'guests') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}
