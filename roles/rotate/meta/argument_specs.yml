---
argument_specs:
  main:
    short_description: Renew the keys, tokens and certificates that cluster_rotate names
    description:
      - It runs after the roles C(preflight), C(machines) and C(reach), and takes its input from the inventory.
    options: {}
