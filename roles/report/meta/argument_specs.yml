---
argument_specs:
  main:
    short_description: Write a report for a bug tracker
    description: It writes however much the role C(preflight) and the entry point C(look) could learn, if they ran.
    options:
      report_file:
        description: The file to write, on the controller.
        type: path
        default: kiln-report.md
  look:
    short_description: Ask the hypervisors and the nodes, and change nothing
    description: It runs after the role C(preflight), and takes its input from the inventory.
    options: {}
