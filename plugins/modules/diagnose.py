# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: diagnose
short_description: Internal. Ask the nodes for their versions and logs
description:
  - Keeps the answers for M(kiln.cluster.report), shows none of them, and changes nothing.
  - A step of the role C(kiln.cluster.report).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options: {}
"""

EXAMPLES = """
- name: Ask the nodes for their versions and logs
  kiln.cluster.diagnose:
  run_once: true
"""

RETURN = ""
