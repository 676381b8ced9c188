# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: talos_ready
short_description: Internal. Wait for a Talos cluster
version_added: 0.1.0
author: The Kiln maintainers (!UNKNOWN)
description:
  - Waits for etcd, the Kubernetes API and the nodes in turn, then converges the nodes' labels and taints.
  - Reports any version that differs from the inventory's.
  - Needs a run that the roles C(preflight), C(machines) and C(reach) have prepared.
extends_documentation_fragment:
  - kiln.cluster.attributes.action
"""

EXAMPLES = r"""
- name: Wait for the cluster
  kiln.cluster.talos_ready:
  run_once: true
"""

RETURN = r"""
changes:
  description: What changed or would change, by node. A value that may be a secret is shown as a digest.
  type: dict
  returned: when there is a node to work on
"""
