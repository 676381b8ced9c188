#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: discover
short_description: Internal. Write an inventory of the VMs that someone else made
description:
  - Reads the VMs that match C(cluster_discover) and their cluster, and writes into C(cluster_discover_dir).
  - A step of the role C(kiln.cluster.discover).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
"""

EXAMPLES = """
- name: Write the inventory
  kiln.cluster.discover:
  run_once: true
"""

RETURN = """
path:
  description: The new inventory's folder.
  returned: success
  type: str
nodes:
  description: Its nodes.
  returned: success
  type: list
  elements: str
unexpressed:
  description: What was found, and is not in it.
  returned: success
  type: list
  elements: str
"""
