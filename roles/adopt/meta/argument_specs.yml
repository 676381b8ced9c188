---
argument_specs:
  main:
    short_description: Take over the inventory's VMs and their cluster, restarting nothing
    description:
      - It runs after the role C(preflight) with C(preflight_operation=adopt), and takes its input from the inventory.
    options: {}
