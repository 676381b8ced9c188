# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: k3s
short_description: Internal. Found a k3s cluster, or converge its nodes
description:
  - Works on all selected nodes at once, from the controller, over SSH. Nodes need no Python.
  - A step of the role C(kiln.cluster.k3s). Its input is the inventory's C(k3s_*) variables.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options:
  step:
    description:
      - V(found) starts the first server, if every control-plane VM answers that it belongs to no cluster.
      - V(converge) installs, configures and joins the nodes, and writes the kubeconfig. No serving node restarts.
    type: str
    required: true
    choices: [found, converge]
"""

EXAMPLES = """
- name: Install, configure and join the nodes
  kiln.cluster.k3s:
    step: converge
  run_once: true
"""

RETURN = """"""
