#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: release
short_description: Internal. Leave the nodes fit to go on without Kiln
description:
  - Takes Kiln's SSH key off the guests that were adopted. Nothing restarts.
  - A step of the role C(kiln.cluster.release).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
"""

EXAMPLES = """
- name: Let go of the nodes
  kiln.cluster.release:
  run_once: true
"""
