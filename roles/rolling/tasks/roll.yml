---
- name: Stage the new images and seeds
  ansible.builtin.include_role:
    name: kiln.cluster.machines
    tasks_from: steps
  vars:
    machines_intent: stage
    machines_names: "{{ query('kiln.cluster.agenda', 'to_stage') }}"
  when: query('kiln.cluster.agenda', 'to_stage') | length > 0

- name: Try the moves, and make their targets ready
  ansible.builtin.include_role:
    name: kiln.cluster.machines
    tasks_from: steps
  vars:
    machines_intent: stage_move
    machines_names: "{{ query('kiln.cluster.agenda', 'moves_to_stage') }}"
  when: query('kiln.cluster.agenda', 'moves_to_stage') | length > 0

- name: Take turns
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ query('kiln.cluster.agenda', 'turns') }}"
  loop_control:
    loop_var: rolling_turn
    index_var: rolling_index
    label: "{{ rolling_turn.title }}"

- name: Do what is left for the whole cluster
  kiln.cluster.rolling:
    phase: finish
  run_once: true
