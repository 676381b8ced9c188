---
argument_specs:
  main:
    short_description: Say how the cluster stands, and fail if anything went wrong
    options:
      summary_after:
        description: The roles that were due before it. A step of theirs that has no result fails the run.
        type: list
        elements: str
        default: []
