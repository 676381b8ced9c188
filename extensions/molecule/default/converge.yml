---
- name: Build the cluster
  ansible.builtin.import_playbook: kiln.cluster.site
