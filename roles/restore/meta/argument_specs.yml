---
argument_specs:
  main:
    short_description: Rebuild the cluster from a backup, creating the VMs that are missing
    description:
      - It runs after the role C(preflight), and takes its input from the inventory.
    options: {}
