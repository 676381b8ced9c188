#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: settle
short_description: Internal. Take in the results of the hypervisors' batches
description:
  - Brings the run up to date. A hypervisor's error fails the run at its end, so that the others can go on.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes.action
options:
  strict:
    description: Fail at once instead.
    type: bool
    default: false
  require:
    description: Fail if one of these machines did not answer.
    type: list
    elements: str
    default: []
"""

EXAMPLES = """
- name: Take in the results
  kiln.cluster.settle:
  run_once: true
"""

RETURN = ""
