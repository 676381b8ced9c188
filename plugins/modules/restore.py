# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: restore
short_description: Internal. Found the cluster anew from a backup
description:
  - Reads the backup that C(cluster_backup) names, or else the newest in the state folder.
  - A step of the role C(kiln.cluster.restore).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options:
  phase:
    description:
      - V(open) verifies the backup against the inventory, and adopts its secrets if there are none.
      - V(apply) stops Kubernetes on every node, and resets etcd to the snapshot on the first server.
    type: str
    required: true
    choices: [open, apply]
"""

EXAMPLES = """
- name: Open and check the backup
  kiln.cluster.restore:
    phase: open
  run_once: true
"""

RETURN = """
file:
  description: The backup's path on the controller.
  returned: when O(phase=open)
  type: str
  sample: inventory/.kiln/lab/backups/lab-20270101T120000Z.tar.gz
"""
