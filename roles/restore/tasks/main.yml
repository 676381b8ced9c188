---
- name: Open and check the backup
  kiln.cluster.restore:
    phase: open
  run_once: true

- name: Create the VMs that are missing
  ansible.builtin.import_role:
    name: kiln.cluster.machines
    rolespec_validate: false

- name: Wait for the guests
  ansible.builtin.import_role:
    name: kiln.cluster.reach
    rolespec_validate: false

- name: Found the cluster from the snapshot
  kiln.cluster.restore:
    phase: apply
  run_once: true

- name: Record the founding
  ansible.builtin.import_role:
    name: kiln.cluster.kubernetes
    tasks_from: record

- name: Rejoin the other nodes
  ansible.builtin.include_role:
    name: kiln.cluster.kubernetes
    rolespec_validate: false
  when: lookup('kiln.cluster.agenda', 'may_change')

- name: Fail if the role could not do its job
  ansible.builtin.include_role: {name: kiln.cluster.summary, tasks_from: verdict}
  vars: {summary_role: restore}  # noqa: var-naming[no-role-prefix]
  when: not kiln_keep_going | default(false) | bool
