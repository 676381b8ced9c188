---
- name: Apply the plan on libvirt
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Make the pool
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'pools') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

    - name: Make the networks
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'networks') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

    - name: Stage base images
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'images') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

    - name: Define, change, start and stop VMs, with their disks and seeds
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'vms') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

    - name: Delete disks, images, networks and pools
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'leftovers') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}
