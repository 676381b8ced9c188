---
- name: End a role
  tags: ["{{ ['hosts', 'images', 'vms', 'kubernetes'] | difference(ansible_skip_tags) }}"]
  block:
    - name: Judge the role
      kiln.cluster.verdict:
        role: "{{ summary_role }}"
      run_once: true
      register: summary_verdict

    # On every host: after a task that ran once, Ansible rescues only the host that ran it.
    - name: Fail the role
      ansible.builtin.fail:
        msg: "{{ summary_verdict.error }}"
      when: summary_verdict.error is defined
