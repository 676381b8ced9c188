---
vm_user_data__role:
  write_files:
    - {path: /etc/from-group, content: workers}
