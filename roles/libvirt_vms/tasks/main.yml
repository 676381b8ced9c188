---
# plugin_utils/hypervisors/libvirt/steps.py lists each phase's steps and their modules.
- name: Apply the plan on libvirt
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Define, change, start and stop VMs, with all that they build on
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'pools', 'networks', 'images', 'vms') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

    - name: Delete disks, images, networks and pools
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'leftovers') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}
