---
argument_specs:
  main:
    short_description: Take the cluster's marks off, and leave everything running
    description:
      - It runs after the role C(preflight) with C(preflight_operation=release), and takes its input from the inventory.
    options: {}
