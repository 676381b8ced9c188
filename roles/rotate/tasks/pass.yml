---
- name: Go on to the next pass
  kiln.cluster.rotate:
    phase: enter
  run_once: true

- name: Record it, before any node changes
  ansible.builtin.import_role:
    name: kiln.cluster.kubernetes
    tasks_from: record

- name: Hand out the new secrets
  kiln.cluster.rotate:
    phase: act
  run_once: true

- name: Have the nodes take them, in turns
  ansible.builtin.import_role:
    name: kiln.cluster.rolling
    tasks_from: steps
