---
- name: Apply the plan on libvirt
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Make the pool
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_pool
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'pools') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Make the networks
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_network
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'networks') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Stage base images
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_base_image
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'images') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Clear what an interrupted run began
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_overlay_volume
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'false starts') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Create and grow disks
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_overlay_volume
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'disks') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Write cloud-init seeds
      kiln.cluster.batch:
        module: kiln.cluster.cloudinit_seed
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'seeds') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Write Ignition configs
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_file_volume
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'ignition') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Define, change, start and stop VMs
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_domain
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'domains') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Delete disks
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_overlay_volume
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'old disks') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Delete base images
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_base_image
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'old images') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Delete networks
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_network
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'old networks') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

    - name: Delete pools
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_pool
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'old pools') }}"
      loop_control: {label: "{{ item.hypervisor }}"}
