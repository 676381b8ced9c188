# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: rotate
short_description: Internal. Renew the secrets that cluster_rotate names
description:
  - A rotation is a list of passes, and the marks say which one is under way.
  - A step of the role C(kiln.cluster.rotate).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options:
  phase:
    description:
      - V(begin) lists the passes, stores the new secrets and takes a backup, or finds an unfinished rotation.
      - V(enter) names the next pass in the cluster's record.
      - V(act) does what that pass needs before its turns.
      - V(end) leaves only the new secrets in force.
    type: str
    required: true
    choices: [begin, enter, act, end]
"""

EXAMPLES = """
- name: Store the new secrets, and take a backup
  kiln.cluster.rotate:
    phase: begin
  run_once: true
"""

RETURN = """
steps:
  description: What the rotation does, in order.
  returned: when O(phase=begin)
  type: list
  elements: str
  sample: [take an etcd snapshot, give each node a new host key]
"""
