---
argument_specs:
  main:
    short_description: Install and start libvirt where it does not answer, and start the cluster's pool
    options: {}
