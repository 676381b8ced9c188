# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: rolling
short_description: Internal. Take nodes out of service and back, a turn at a time
description:
  - Restarts, upgrades, replaces or removes nodes, according to the playbook that runs it.
  - A step of the role C(kiln.cluster.rolling), which has the hypervisor do its part between V(open) and V(close).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options:
  phase:
    description:
      - V(plan) schedules the turns, refuses any that would lose etcd's quorum, and keeps other runs off the cluster.
      - V(open) drains a turn's nodes, and removes them from the cluster if they are to be deleted or replaced.
      - V(close) restarts, upgrades or joins them, waits until they are healthy, and uncordons them.
      - V(finish) does what is cluster-wide.
    type: str
    required: true
    choices: [plan, open, close, finish]
  turn:
    description: The turn to open or close, counted from 0.
    type: int
    default: 0
"""

EXAMPLES = """
- name: Plan the turns
  kiln.cluster.rolling:
    phase: plan
  run_once: true
"""

RETURN = """
steps:
  description: The turns, in order.
  returned: when O(phase=plan)
  type: list
  elements: str
  sample: ["upgrade server-1 (v1.34.1+k3s1 -> v1.35.0+k3s1)"]
"""
