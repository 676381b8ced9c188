#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: proxmox_info
short_description: Survey a Proxmox VE node
description:
  - Returns a node's VMs, storages, files and network, and the token's privileges.
  - It first waits for the tasks that the same token has running, because a VM that is being created has no name yet.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.proxmox
attributes:
  diff_mode:
    support: N/A
options:
  node:
    description: The node.
    type: str
    required: true
  other_nodes:
    description:
      - Nodes that other calls survey. The VMs of the nodes that nobody surveys are read by the first in name order.
    type: list
    elements: str
    default: []
  tag:
    description: Read the configuration only of the VMs with this tag, and of those in O(names).
    type: str
  owner:
    description: The owner whose files and interfaces RV(borrowed) lists.
    type: str
  names:
    description: VMs to read even if they lack O(tag).
    type: list
    elements: str
    default: []
  others:
    description: Name patterns, such as V(k3s-*), of more VMs to read. RV(others) lists them.
    type: list
    elements: str
    default: []
  macs:
    description: MACs to look for in every VM of RV(scope), unless the VMs that were read have them all.
    type: list
    elements: str
    default: []
  templates:
    description: Templates to read, by name or id, on any node.
    type: list
    elements: str
    default: []
  storages:
    description: Storages whose ISOs, images and snippets to list, besides those that the VMs use.
    type: list
    elements: str
    default: []
"""

EXAMPLES = """
- name: Look at the VMs that Kiln's modules made
  kiln.cluster.proxmox_info:
    api_url: https://pve1.example.org:8006
    api_token: "{{ vault_proxmox_token }}"
    node: pve1
    tag: kiln
  delegate_to: localhost
  register: pve
"""

RETURN = """
vms:
  description:
    - Every VM of the cluster that the token may see, with its C(vmid), C(node), C(name), C(running), C(template),
      C(pool) and C(tags). Those that were read also have C(config), C(pending) and C(snapshots).
    - An adopted VM's C(lent) has, by volume, the other VMs that have one of its disks attached.
  returned: success
  type: list
  elements: dict
others:
  description:
    - The C(vmid) of each VM in RV(scope) that matches O(others), or has no name because its node is offline.
    - For one without a mark, C(addresses) has by MAC what its guest agent reports.
  returned: success
  type: list
  elements: dict
macs:
  description: By MAC, the ids of the VMs that were found to have it.
  returned: success
  type: dict
used_ids:
  description: The ids of all visible VMs and containers.
  returned: success
  type: list
  elements: int
nodes:
  description: The cluster's nodes by name, with their status and memory.
  returned: success
  type: dict
borrowed:
  description: Once O(owner) has no VM left here, those of its files and interfaces that other VMs use.
  returned: success
  type: list
  elements: str
pools:
  description: The resource pools that the token may see.
  returned: success
  type: list
  elements: str
scope:
  description: The nodes whose VMs this call read.
  returned: success
  type: list
  elements: str
details:
  description:
    - The C(storages), C(files) and C(bridges) of O(node), and of each other node in RV(scope) with a VM that was read.
    - For O(node) also the C(network), with its C(interfaces) and the C(diff) of pending edits.
  returned: success
  type: dict
permissions:
  description: The token's privileges by path. The value of each says whether it propagates.
  returned: success
  type: dict
version:
  description: The version of Proxmox VE.
  returned: success
  type: str
"""


from ..module_utils.frame import Call, Module, Options, Result
from ..module_utils.proxmox.api import CONNECTION_OPTIONS, Api
from ..module_utils.proxmox.directory import Directory
from ..module_utils.proxmox.survey import survey

NAMES = {"type": "list", "elements": "str", "default": []}
OPTIONS: Options = {
    "node": {"type": "str", "required": True},
    "tag": {"type": "str"},
    "owner": {"type": "str"},
    **dict.fromkeys(("other_nodes", "names", "others", "macs", "templates", "storages"), NAMES),
}


def logic(call: Call) -> Result:
    return survey(Directory(Api(call.params)), call.params)


MODULE = Module(logic, {**CONNECTION_OPTIONS, **OPTIONS})

if __name__ == "__main__":
    MODULE.main()
