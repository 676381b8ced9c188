---
argument_specs:
  main:
    short_description: Take nodes through an operation in turns, without losing the cluster
    description:
      - The preflight's operation says which. Each turn is guarded, drained, and followed by a health gate.
      - It runs after the roles C(preflight), C(machines) and C(reach), and takes its input from the inventory.
    options: {}
