---
- name: Take the nodes in turns
  tags: [kubernetes]
  block:
    - name: Plan the turns
      kiln.cluster.rolling:
        phase: plan
      run_once: true

    - name: Take them, and do what follows
      ansible.builtin.include_tasks: round.yml
      when: lookup('kiln.cluster.agenda', 'round_has_work')
