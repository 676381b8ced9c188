---
- name: Report how the cluster stands
  kiln.cluster.status:
  run_once: true
  register: status_result
