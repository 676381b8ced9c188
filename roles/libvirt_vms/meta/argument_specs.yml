---
argument_specs:
  main:
    short_description: Apply the plan on libvirt hypervisors
    options: {}
