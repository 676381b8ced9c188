---
argument_specs:
  main:
    short_description: Write an etcd snapshot and the secrets into one archive
    description:
      - It runs after the roles C(preflight), C(machines) and C(reach), and takes its input from the inventory.
    options: {}
