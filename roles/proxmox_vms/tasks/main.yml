---
- name: Apply the plan on Proxmox
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Create and change bridges
      kiln.cluster.batch:
        module: kiln.cluster.proxmox_bridge
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'bridges') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Stage images
      kiln.cluster.batch:
        module: kiln.cluster.proxmox_image
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'images') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Create, change and delete VMs
      kiln.cluster.batch:
        module: kiln.cluster.proxmox_snippet_vm
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'vms') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Create VMs whose snippets go to the node
      kiln.cluster.batch:
        module: kiln.cluster.proxmox_snippet_vm
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'snippet_vms') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Delete the images and leftover seeds
      kiln.cluster.batch:
        module: kiln.cluster.proxmox_image
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'leftover_files') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Delete the bridges
      kiln.cluster.batch:
        module: kiln.cluster.proxmox_bridge
      loop: "{{ query('kiln.cluster.work', 'proxmox', 'leftover_bridges') }}"
      loop_control: {label: "{{ item.hypervisor }}"}
