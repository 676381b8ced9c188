---
- name: Survey libvirt
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Read what exists
      kiln.cluster.batch:
        module: kiln.cluster.libvirt_info
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'survey') }}"
      loop_control: {label: "{{ item.hypervisor }}"}

- name: Install and start what is missing
  ansible.builtin.include_role:
    name: kiln.cluster.libvirt_host
  when: (query('kiln.cluster.work', 'libvirt', 'facts') + query('kiln.cluster.work', 'libvirt', 'pool')) | length > 0
