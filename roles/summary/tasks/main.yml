---
- name: End the run
  tags: ["{{ ['hosts', 'images', 'vms', 'kubernetes'] | difference(ansible_skip_tags) }}"]
  block:
    - name: Fetch the consoles of silent nodes
      ansible.builtin.include_role:
        name: kiln.cluster.reach
        tasks_from: ask
      vars: {reach_question: consoles}  # noqa: var-naming[no-role-prefix]
      when: lookup('kiln.cluster.agenda', 'consoles_wanted')

    - name: Sum up
      kiln.cluster.summary:
        after: "{{ summary_after | default([]) }}"
      run_once: true
