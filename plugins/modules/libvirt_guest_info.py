#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_guest_info
short_description: Find libvirt guests' addresses and read their consoles
description:
  - Finds addresses by DHCP lease, guest agent or ARP, and waits for all the guests at once.
  - Running out of time is no failure. The guest then has no addresses in the result.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.libvirt
options:
  guests:
    description: The VMs.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: The VM's name., type: str, required: true}
      mac: {description: The NIC whose address to wait for. The default is any., type: str}
  wait:
    description: Seconds to wait for addresses.
    type: int
    default: 0
  console:
    description: Whether to return the last lines of each serial console.
    type: bool
    default: false
"""

EXAMPLES = """
- name: Wait for the VM's address
  kiln.cluster.libvirt_guest_info:
    guests: [{name: web}]
    wait: 300
"""

RETURN = """
guests:
  description: By VM name, its C(addresses) by MAC and, if asked for, its C(console).
  returned: success
  type: dict
"""


from ..module_utils.frame import Call, Module, Options, Result
from ..module_utils.libvirt.connection import URI_OPTION, connect
from ..module_utils.libvirt.guests import read_guests

GUEST: Options = {"name": {"type": "str", "required": True}, "mac": {"type": "str"}}
OPTIONS: Options = {
    **URI_OPTION,
    "guests": {"type": "list", "elements": "dict", "required": True, "options": GUEST},
    "wait": {"type": "int", "default": 0},
    "console": {"type": "bool", "default": False},
}


def logic(call: Call) -> Result:
    uri, guests, wait, console = (call.params[name] for name in ("uri", "guests", "wait", "console"))
    return {"guests": read_guests(connect(uri), uri, guests, wait=wait, console=console)}


MODULE = Module(logic, OPTIONS)

if __name__ == "__main__":
    MODULE.main()
