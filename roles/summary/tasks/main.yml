---
- name: Sum up
  kiln.cluster.summary:
    after: "{{ summary_after | default([]) }}"
  run_once: true
  tags: ["{{ ['hosts', 'images', 'vms', 'kubernetes'] | difference(ansible_skip_tags) }}"]
