#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: adopt
short_description: Internal. Make machines that someone else built ready for their marks
description:
  - Logs in to them, learns their cluster, and shows how they differ from the inventory.
  - Then it stores the secrets, and gives each guest Kiln's SSH key. Nothing restarts.
  - A step of the role C(kiln.cluster.adopt).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
"""

EXAMPLES = """
- name: Learn the cluster, and take over its nodes
  kiln.cluster.adopt:
  run_once: true
"""

RETURN = """
machines:
  description: The machines that are to be marked, by inventory name.
  returned: success
  type: list
  elements: str
"""
