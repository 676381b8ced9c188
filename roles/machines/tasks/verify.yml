---
- name: Survey again
  ansible.builtin.import_tasks: survey.yml

- name: Look for what is left
  kiln.cluster.plan:
    intent: verify_destroy
  run_once: true
