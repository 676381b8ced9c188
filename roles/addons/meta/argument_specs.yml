---
argument_specs:
  main:
    short_description: Apply the cluster's manifests and charts
    description:
      - Converges C(cluster_manifests) and C(cluster_charts), and waits for their pods.
      - It runs after the roles C(preflight), C(machines) and C(reach), and takes its input from the inventory.
    options: {}
