#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: plan
short_description: Internal. Plan the changes to a cluster's VMs
description:
  - Places the nodes, compares the surveys with the inventory, writes new secrets, and queues the batches.
  - A refused change stops the run before anything has changed.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes.action
options:
  intent:
    description: What to plan for.
    type: str
    choices:
      [converge, restart, stage, rebuild, delete, record, adopt, release, stop, start, stage_move, move, inspect,
       destroy, verify_destroy]
    default: converge
  names:
    description: The machines, by inventory name. The default is the selected ones.
    type: list
    elements: str
    default: []
"""

EXAMPLES = """
- name: Plan
  kiln.cluster.plan:
  run_once: true
"""

RETURN = """
changes:
  description: The changes by machine or hypervisor.
  returned: success
  type: dict
"""
