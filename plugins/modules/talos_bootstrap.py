# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: talos_bootstrap
short_description: Internal. Found a Talos cluster, once
version_added: 0.1.0
author: The Kiln maintainers (!UNKNOWN)
description:
  - Bootstraps etcd only if the cluster was never founded and every control-plane VM answers that it has no data.
  - Needs a run that the roles C(preflight), C(machines) and C(reach) have prepared.
extends_documentation_fragment:
  - kiln.cluster.attributes.action
"""

EXAMPLES = r"""
- name: Found the cluster
  kiln.cluster.talos_bootstrap:
  run_once: true
"""

RETURN = r"""
changes:
  description: What changed or would change, by node. A value that may be a secret is shown as a digest.
  type: dict
  returned: when there is a node to work on
"""
