# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: report
short_description: Internal. Write a report for a bug tracker
description:
  - Writes the versions, the last failed run's plan and error, and whatever the earlier steps learnt, without secrets.
  - A step of the role C(kiln.cluster.report). In check mode it prints the report instead.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options:
  file:
    description: The file to write, on the controller.
    type: path
    default: kiln-report.md
"""

EXAMPLES = """
- name: Write the report
  kiln.cluster.report:
    file: /tmp/report.md
  run_once: true
"""

RETURN = """
file:
  description: The report's absolute path.
  returned: unless in check mode
  type: str
"""
