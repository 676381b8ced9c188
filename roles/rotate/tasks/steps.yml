---
- name: Store the new secrets, and take a backup
  kiln.cluster.rotate:
    phase: begin
  run_once: true

- name: Take the passes
  ansible.builtin.include_tasks: pass.yml
  loop: "{{ query('kiln.cluster.agenda', 'passes') }}"
  loop_control: {loop_var: rotate_pass}

- name: Leave only the new secrets in force
  kiln.cluster.rotate:
    phase: end
  run_once: true

- name: Record that the rotation is over
  ansible.builtin.import_role:
    name: kiln.cluster.kubernetes
    tasks_from: record
