---
- name: Apply the plan on Proxmox
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Create and change bridges
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'bridges') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

    - name: Stage images
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'images') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

    - name: Create, change and delete VMs
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'vms') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

    - name: Delete images, leftover seeds and bridges
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'leftovers') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}
