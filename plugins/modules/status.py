# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: status
short_description: Internal. Report how the cluster stands
description:
  - Prints a table of the nodes from whichever hypervisors, nodes and API servers answer, and changes none of them.
  - A step of the role C(kiln.cluster.status). It also writes its result to C(cluster_status_file), if that is set.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options: {}
"""

EXAMPLES = """
- name: Report how the cluster stands
  kiln.cluster.status:
  register: result
  run_once: true
"""

RETURN = """
status:
  description: The table as data. A null is what does not apply, or cannot be told now.
  returned: always
  type: dict
  sample:
    format: 1
    cluster: lab
    distribution: k3s
    founded: true
    kubeconfig_expires: "2027-12-25"
    problems: []
    nodes:
      - node: server-1
        hypervisor: local
        power: running
        address: 192.168.150.11
        role: control_plane
        version: v1.34.1+k3s1
        ready: true
        credentials_expire: "2027-12-25"
        pending: [restart]
"""
