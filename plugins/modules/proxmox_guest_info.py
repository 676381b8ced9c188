#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: proxmox_guest_info
short_description: Find the addresses of guests on Proxmox VE
description:
  - Asks the QEMU guest agent of each VM, all at once, and can wait until they have addresses.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.proxmox
  - kiln.cluster.proxmox.owner
attributes:
  diff_mode:
    support: N/A
options:
  vms:
    description: The VMs, on any node.
    type: list
    elements: dict
    required: true
    suboptions:
      name:
        description: The VM's name.
        type: str
        required: true
      mac:
        description: The NIC whose address to wait for. Any will do unless this is given.
        type: str
  wait:
    description: The most seconds to wait. Running out of them is no failure.
    type: int
    default: 0
"""

EXAMPLES = """
- name: Wait for a DHCP address
  kiln.cluster.proxmox_guest_info:
    api_url: https://pve1.example.org:8006
    api_token: "{{ vault_proxmox_token }}"
    vms:
      - name: web
    wait: 300
  delegate_to: localhost
  register: found
"""

RETURN = """
guests:
  description: By name, each VM's C(vmid), its C(addresses) by MAC, and as C(console) why the agent did not answer.
  returned: success
  type: dict
"""


from ..module_utils.frame import Call, Module, Options, Result
from ..module_utils.proxmox.api import CONNECTION_OPTIONS, OWNER_OPTION, Api
from ..module_utils.proxmox.directory import Directory
from ..module_utils.proxmox.guests import wait_for_addresses

VM: Options = {"name": {"type": "str", "required": True}, "mac": {"type": "str"}}
OPTIONS: Options = {
    "vms": {"type": "list", "elements": "dict", "required": True, "options": VM},
    "wait": {"type": "int", "default": 0},
}


def logic(call: Call) -> Result:
    macs = {each["name"]: each["mac"] for each in call.params["vms"]}
    return {"guests": wait_for_addresses(Directory(Api(call.params)), call.params["owner"], macs, call.params["wait"])}


MODULE = Module(logic, {**CONNECTION_OPTIONS, **OWNER_OPTION, **OPTIONS})

if __name__ == "__main__":
    MODULE.main()
