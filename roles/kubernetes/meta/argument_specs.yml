---
argument_specs:
  main:
    short_description: Bring up the cluster's distribution, then roll removals and restarts
    description:
      - It runs after the roles C(preflight), C(machines) and C(reach), and takes its input from the inventory.
    options: {}
