---
argument_specs:
  main:
    short_description: Found a k3s cluster and converge its nodes
    description:
      - Installs and configures k3s, joins the nodes, sets their labels and taints, and writes the kubeconfig.
      - It runs after the roles C(preflight), C(machines) and C(reach), and takes its input from the inventory.
    options: {}
