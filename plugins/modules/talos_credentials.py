# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: talos_credentials
short_description: Internal. Write the kubeconfig and talosconfig of a Talos cluster
version_added: 0.1.0
author: The Kiln maintainers (!UNKNOWN)
description:
  - Derives both from the cluster's secrets, and renews their certificates 90 days before they end.
  - Needs a run that the roles C(preflight), C(machines) and C(reach) have prepared.
extends_documentation_fragment:
  - kiln.cluster.attributes.action
"""

EXAMPLES = r"""
- name: Write the credentials
  kiln.cluster.talos_credentials:
  run_once: true
"""

RETURN = r"""
changes:
  description: What changed or would change, by node. A value that may be a secret is shown as a digest.
  type: dict
  returned: when there is a node to work on
"""
