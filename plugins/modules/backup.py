# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: backup
short_description: Internal. Fetch an etcd snapshot, with the secrets that restoring it needs
description:
  - Takes a snapshot on a healthy server, verifies it, and writes one archive into the state folder's C(backups).
  - A step of the role C(kiln.cluster.backup).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options: {}
"""

EXAMPLES = """
- name: Back up the cluster
  kiln.cluster.backup:
  run_once: true
"""

RETURN = """
file:
  description: The backup's path on the controller.
  returned: unless in check mode
  type: str
  sample: inventory/.kiln/lab/backups/lab-20270101T120000Z.tar.gz
"""
