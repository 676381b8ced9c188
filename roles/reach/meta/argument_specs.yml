---
argument_specs:
  main:
    short_description: Wait for the nodes, and converge their logins
    options:
      reach_names:
        description: The machines, by inventory name. With names, one that does not answer ends the run at once.
        type: list
        elements: str
        default: []
      reach_wait:
        description: With V(false), try each node once and change nothing on it.
        type: bool
        default: true
