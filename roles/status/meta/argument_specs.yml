---
argument_specs:
  main:
    short_description: Print how the cluster stands
    description:
      - Registers the same as data, in C(status_result.status).
      - It runs after the roles C(preflight), C(machines) and C(reach), and takes its input from the inventory.
    options: {}
