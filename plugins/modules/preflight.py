#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: preflight
short_description: Internal. Resolve and check a Kiln inventory
description:
  - Turns the inventory into specs, reports all its mistakes together, reads the secrets and locks the state folder.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes.action
options:
  operation:
    description:
      - The playbook that is running. V(status) and V(discover) take no lock.
      - V(destroy), V(restore), V(adopt) and V(release) need C(confirm).
    type: str
    default: site
"""

EXAMPLES = """
- name: Resolve and check the inventory
  kiln.cluster.preflight:
  run_once: true
"""

RETURN = """
nodes:
  description: How many nodes there are.
  returned: success
  type: int
hypervisors:
  description: How many hypervisors there are.
  returned: success
  type: int
"""
