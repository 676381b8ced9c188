#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: bare
short_description: Internal. Mark and clear the machines that are no VMs
description:
  - Does what the plan has queued for the hosts whose C(vm_hypervisor) is V(none).
  - A step of the role C(kiln.cluster.machines).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
"""

EXAMPLES = """
- name: Mark and clear the machines that are no VMs
  kiln.cluster.bare:
  run_once: true
"""
