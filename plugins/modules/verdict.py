#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: verdict
short_description: Internal. Judge whether a role has done its job
description:
  - Gives an error if a hypervisor or a node has failed, or if one of the role's steps was due and has no result.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options:
  role:
    description: The role that ends here.
    type: str
    default: machines
"""

EXAMPLES = """
- name: Judge the role
  kiln.cluster.verdict:
    role: reach
  run_once: true
"""

RETURN = """
error:
  description: What went wrong.
  returned: if anything did
  type: str
"""
