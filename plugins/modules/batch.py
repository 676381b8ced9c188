#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: batch
short_description: Internal. Send a planned batch to a module
description:
  - Calls a module with the arguments that the plan holds for one item of P(kiln.cluster.work#lookup), so that secrets
    pass through no template and no log.
  - A failure, an unreachable host included, is recorded for M(kiln.cluster.settle) and does not end the play.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes.action
options:
  module:
    description: The module's full name. The default is the step's own.
    type: str
"""

EXAMPLES = """
- name: Stage base images
  kiln.cluster.batch:
  loop: "{{ query('kiln.cluster.work', 'libvirt', 'images') }}"
  delegate_to: "{{ item.target }}"
"""

RETURN = """
error:
  description: The module's error.
  returned: if it failed
  type: str
"""
