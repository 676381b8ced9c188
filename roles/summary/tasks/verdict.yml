---
- name: Judge the role {{ summary_role }}
  kiln.cluster.verdict:
    role: "{{ summary_role }}"
  run_once: true
  register: summary_verdict

# On every host: after a task that ran once, Ansible rescues only the host that ran it.
- name: Fail the role {{ summary_role }}
  ansible.builtin.fail:
    msg: "{{ summary_verdict.error }}"
  when: summary_verdict.error is defined
