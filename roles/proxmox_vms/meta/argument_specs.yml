---
argument_specs:
  main:
    short_description: Apply the plan on Proxmox VE
    description:
      - Sends each planned batch of bridges, images and VMs to its module, once per node that has such work.
      - The role C(kiln.cluster.machines) includes it. Its settings are the inventory's C(proxmox_*) variables.
    options: {}
  survey:
    short_description: Read what the Proxmox VE nodes hold
    options: {}
  guests:
    short_description: Ask the guest agents for the addresses that DHCP gave
    options: {}
