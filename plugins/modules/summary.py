#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: summary
short_description: Internal. End a run with its summary
description:
  - Prints the nodes, what is pending and the commands to try, and fails if anything went wrong on the way.
  - After a complete destroy, it clears the state folder.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes.action
options:
  after:
    description: The roles that were due before it. A step of theirs that has no result fails the run.
    type: list
    elements: str
    default: []
"""

EXAMPLES = """
- name: Sum up
  kiln.cluster.summary:
  run_once: true
"""

RETURN = ""
