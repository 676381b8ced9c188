---
- name: Apply the manifests and charts
  kiln.cluster.addons:
  run_once: true
  tags: [kubernetes]
