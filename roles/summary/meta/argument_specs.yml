---
argument_specs:
  main:
    short_description: Say how the cluster stands, and fail if anything went wrong
    options: {}
