---
- name: Ask about guests on Proxmox
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Ask the guest agents for addresses
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'guests') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}
