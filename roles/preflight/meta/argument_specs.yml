---
argument_specs:
  main:
    short_description: Resolve and check the inventory
    description: It opens a run for the play's hosts. The role C(machines) does the same where this one has not run.
    options:
      preflight_operation:
        description: The playbook that is running.
        type: str
        default: site
        choices:
          [site, status, render, upgrade, replace, backup, restore, destroy, discover, adopt, release, move, abandon,
           reboot, update, stop, start, rotate]
