---
argument_specs:
  main:
    short_description: Write an inventory of the VMs that someone else made, and of their cluster
    description:
      - It runs after the role C(preflight) with C(preflight_operation=discover).
    options: {}
