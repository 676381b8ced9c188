#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: proxmox_bridge
short_description: Manage Linux bridges and VLAN interfaces on a Proxmox VE node
description:
  - Stages the edits, then reloads the node's network once.
  - Proxmox applies everyone's staged edits together, so the module refuses while someone else's are pending.
  - An interface that lacks the owner's mark is never changed.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.proxmox
  - kiln.cluster.proxmox.owner
options:
  node:
    description: The node.
    type: str
    required: true
  name:
    description: Such as V(vmbr1), or V(eno2.20) for VLAN 20 on C(eno2).
    type: str
  state: &state
    description:
      - V(present) unless given. V(absent) keeps a bridge that a VM is plugged into, and that bridge's ports.
      - V(released) only takes the owner's mark off.
    type: str
    choices: [present, absent, released]
  type: &type
    description: V(vlan) if the name has a dot or O(parent) is given, else V(bridge).
    type: str
    choices: [bridge, vlan]
  ports: &ports
    description: A bridge's ports. Without any, it connects only its VMs and the node.
    type: list
    elements: str
  vlan_aware: &vlan_aware
    description: Whether a bridge carries tagged VLANs.
    type: bool
  parent: &parent
    description: The interface that carries a VLAN whose name does not say so.
    type: str
  vlan: &vlan
    description: The tag of a VLAN whose name does not say so.
    type: int
  cidr: &cidr
    description: The node's own IPv4 address on the interface, with its prefix.
    type: str
  cidr6: &cidr6
    description: Likewise for IPv6.
    type: str
  mtu: &mtu
    description: The MTU.
    type: int
  interfaces:
    description: Many interfaces, instead of the options of one.
    type: list
    elements: dict
    suboptions:
      name:
        description: The interface's name.
        type: str
        required: true
      state: *state
      type: *type
      ports: *ports
      vlan_aware: *vlan_aware
      parent: *parent
      vlan: *vlan
      cidr: *cidr
      cidr6: *cidr6
      mtu: *mtu
"""

EXAMPLES = """
- name: A bridge on VLAN 20
  kiln.cluster.proxmox_bridge:
    api_url: https://pve1.example.org:8006
    api_token: "{{ vault_proxmox_token }}"
    node: pve1
    interfaces:
      - name: eno2.20
      - {name: vmbr20, ports: [eno2.20]}
  delegate_to: localhost
"""

RETURN = """
changes:
  description: Each difference.
  returned: for one interface
  type: list
  elements: str
interfaces:
  description: The C(name), C(changed) and C(changes) of each interface.
  returned: with O(interfaces)
  type: list
  elements: dict
"""

from ..module_utils.frame import Call, Module, ResourcePlan, Result
from ..module_utils.proxmox import bridges
from ..module_utils.proxmox.api import NODE_OPTIONS, Api
from ..module_utils.proxmox.directory import Directory
from ..module_utils.proxmox.interfaces import INTERFACE_OPTIONS


def logic(call: Call) -> Result:
    directory = Directory(Api(call.params, warn=call.warn))
    edits = bridges.converge(directory, call.params["node"], call.params["owner"], call.items, call.check_mode)
    changes = {edit.name: edit.changes for edit in edits}
    return call.converge(lambda item: ResourcePlan(changes[item["name"]]))


MODULE = Module(logic, NODE_OPTIONS, INTERFACE_OPTIONS, "interfaces")

if __name__ == "__main__":
    MODULE.main()
