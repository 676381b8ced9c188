---
- name: Resolve and check the inventory
  kiln.cluster.preflight:
    operation: "{{ preflight_operation | default('site') }}"
  run_once: true
  tags: ["{{ ['hosts', 'images', 'vms', 'kubernetes'] | difference(ansible_skip_tags) }}"]
