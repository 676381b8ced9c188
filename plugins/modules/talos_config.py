# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: talos_config
short_description: Internal. Bring Talos nodes to their machine configs
version_added: 0.1.0
author: The Kiln maintainers (!UNKNOWN)
description:
  - Waits for each node's Talos API, and installs an ISO node that has not had its config yet.
  - Applies a changed config through the API. One that needs a reboot is staged on the node, and reported.
  - Servers take theirs one at a time, each once the pods of those before it run with their new configs.
  - Needs a run that the roles C(preflight), C(machines) and C(reach) have prepared.
extends_documentation_fragment:
  - kiln.cluster.attributes.action
options:
  role:
    description: Whose nodes to work on. Workers answer only once the control plane runs.
    type: str
    required: true
    choices: [control_plane, worker]
"""

EXAMPLES = r"""
- name: Configure the control plane
  kiln.cluster.talos_config:
    role: control_plane
  run_once: true
"""

RETURN = r"""
changes:
  description: What changed or would change, by node. A value that may be a secret is shown as a digest.
  type: dict
  returned: when there is a node to work on
"""
