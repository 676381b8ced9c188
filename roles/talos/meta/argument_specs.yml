---
argument_specs:
  main:
    short_description: Bring up Talos on the cluster's VMs
    description:
      - Configures the nodes, founds the cluster once, waits for it, and writes the kubeconfig and talosconfig.
      - It takes no arguments. The role C(preflight) reads and checks the inventory's C(talos_) variables.
    options: {}
