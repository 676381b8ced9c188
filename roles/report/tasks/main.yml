---
- name: Write the report
  kiln.cluster.report:
    file: "{{ report_file | default(omit) }}"
  run_once: true
