---
- name: Fetch an etcd snapshot, and pack it with the secrets
  kiln.cluster.backup:
  run_once: true
