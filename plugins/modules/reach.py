#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: reach
short_description: Internal. Wait for nodes over SSH, and converge their logins
description:
  - Writes the SSH files and the inventory overlay, waits for all nodes at once, and applies changed keys and passwords.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes.action
options:
  names:
    description: The machines, by inventory name. The default is the selected ones.
    type: list
    elements: str
    default: []
  wait:
    description: With V(false), try once and change nothing on the nodes.
    type: bool
    default: true
"""

EXAMPLES = """
- name: Log in to the nodes
  kiln.cluster.reach:
  run_once: true
"""

RETURN = ""
