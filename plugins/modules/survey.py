#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: survey
short_description: Internal. Queue questions for the hypervisors
description:
  - Queues the batches that only ask. Each back end's role then sends them with M(kiln.cluster.batch).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes.action
options:
  of:
    description: What to ask about.
    type: str
    choices: [hypervisors, addresses, consoles]
    default: hypervisors
  wait:
    description: Whether to wait for addresses.
    type: bool
    default: true
"""

EXAMPLES = """
- name: Prepare the survey
  kiln.cluster.survey:
  run_once: true
"""

RETURN = ""
