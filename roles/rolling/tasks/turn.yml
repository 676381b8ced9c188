---
- name: Run the nodes' own tasks that come before a turn
  ansible.builtin.include_tasks:
    file: "{{ rolling_hook }}"
    apply: {any_errors_fatal: true}
  loop: "{{ rolling_turn.before.get(inventory_hostname, []) }}"
  loop_control: {loop_var: rolling_hook}

- name: Guard the quorum, and drain
  kiln.cluster.rolling:
    phase: open
    turn: "{{ rolling_index }}"
  run_once: true

- name: Have the hypervisor do its part
  ansible.builtin.include_role:
    name: kiln.cluster.machines
    tasks_from: steps
  vars:
    machines_intent: "{{ rolling_turn.intent }}"
    machines_names: "{{ rolling_turn.names }}"
  when: rolling_turn.intent != ''

- name: Wait for the guest
  ansible.builtin.include_role:
    name: kiln.cluster.reach
    tasks_from: steps
  vars:
    reach_names: "{{ rolling_turn.names }}"
    reach_wait: true
  when: rolling_turn.boots

- name: Bring the node back, and wait until it is healthy
  kiln.cluster.rolling:
    phase: close
    turn: "{{ rolling_index }}"
  run_once: true

- name: Run the nodes' own tasks that come after a turn
  ansible.builtin.include_tasks:
    file: "{{ rolling_hook }}"
    apply: {any_errors_fatal: true}
  loop: "{{ rolling_turn.after.get(inventory_hostname, []) }}"
  loop_control: {loop_var: rolling_hook}
