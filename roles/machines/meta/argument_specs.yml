---
argument_specs:
  main:
    short_description: Survey the hypervisors, plan, and apply the plan
    options:
      machines_intent:
        description: What to plan for.
        type: str
        default: converge
        choices:
          [converge, inspect, restart, stage, rebuild, delete, record, adopt, release, stop, start, stage_move, move,
           destroy]
      machines_names:
        description: The machines, by inventory name. With names, a hypervisor's error ends the run at once.
        type: list
        elements: str
        default: []
