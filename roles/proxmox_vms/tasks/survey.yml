---
- name: Survey Proxmox
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Read VMs, storages, bridges and privileges
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'survey') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}
