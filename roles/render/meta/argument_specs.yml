---
argument_specs:
  main:
    short_description: Write each node's configs, with secrets hidden
    description:
      - They go into C(cluster_render_dir). It needs no hypervisor and no secrets, and changes nothing else.
      - It opens a run of its own, and takes its input from the inventory.
    options: {}
