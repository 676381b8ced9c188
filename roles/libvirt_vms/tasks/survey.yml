---
- name: Survey libvirt
  delegate_to: "{{ item.target }}"
  become: "{{ item.become }}"
  block:
    - name: Read what exists
      kiln.cluster.batch:
      loop: "{{ query('kiln.cluster.work', 'libvirt', 'survey') }}"
      loop_control: {label: "{{ item.hypervisor }}: {{ item.step }}"}

- name: Install and start what is missing
  ansible.builtin.include_role:
    name: kiln.cluster.libvirt_host
    rolespec_validate: false
  when: query('kiln.cluster.work', 'libvirt', 'setup') | length > 0
