---
- name: Open and check the backup
  kiln.cluster.restore:
    phase: open
  run_once: true

- name: Create the VMs that are missing
  ansible.builtin.import_role:
    name: kiln.cluster.machines
    tasks_from: steps

- name: Wait for the guests
  ansible.builtin.import_role:
    name: kiln.cluster.reach
    tasks_from: steps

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
    tasks_from: steps
  when: lookup('kiln.cluster.agenda', 'may_change')
