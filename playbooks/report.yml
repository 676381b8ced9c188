---
# Whatever fails on the way goes into the report.
- name: Check the inventory
  hosts: all
  gather_facts: false
  run_once: true
  ignore_errors: true  # noqa: ignore-errors
  roles:
    - role: kiln.cluster.preflight
      preflight_operation: status

- name: Look at the cluster
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  gather_facts: false
  ignore_errors: true  # noqa: ignore-errors
  tasks:
    - name: Ask whatever answers
      ansible.builtin.include_role:
        name: kiln.cluster.report
        tasks_from: look
      when: query('kiln.cluster.agenda', 'distribution') | length > 0

- name: Write the report
  hosts: localhost:all  # The inventory may have no hosts, and --limit may leave out localhost.
  gather_facts: false
  run_once: true
  roles:
    - kiln.cluster.report
