---
- name: Rotate the secrets
  ansible.builtin.import_tasks: steps.yml

- name: Fail if that could not be done
  ansible.builtin.import_role: {name: kiln.cluster.summary, tasks_from: verdict}
  vars: {summary_role: rotate}  # noqa: var-naming[no-role-prefix]
