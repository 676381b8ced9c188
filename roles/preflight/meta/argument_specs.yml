---
argument_specs:
  main:
    short_description: Resolve and check the inventory
    description: Give its play the keyword C(run_once), or this specification is checked once for every host.
    options:
      preflight_operation:
        description: The playbook that is running.
        type: str
        default: site
        choices: [site, status, upgrade, replace, backup, restore, destroy]
