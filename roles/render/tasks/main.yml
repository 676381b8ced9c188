---
- name: Resolve and check
  ansible.builtin.import_role: {name: kiln.cluster.preflight, rolespec_validate: false}
  vars: {preflight_operation: render}

- name: Write each node's configs
  kiln.cluster.render:
  run_once: true
  register: render_result
