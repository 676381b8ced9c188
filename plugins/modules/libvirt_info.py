#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_info
short_description: Survey a libvirt hypervisor
description:
  - Reads the host's abilities and routes, and its pools, volumes, networks and VMs, in one call.
  - It does not fail when libvirt does not answer. See RV(answered).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.libvirt
options:
  refresh:
    description: The pools whose files libvirt should look at again first.
    type: list
    elements: str
    default: []
  folders:
    description: Folders, which need not exist yet, to include in RV(room).
    type: list
    elements: str
    default: []
  others:
    description: Name patterns, such as C(k8s-*), of the VMs to describe in RV(others). Every pool is then refreshed.
    type: list
    elements: str
    default: []
"""

EXAMPLES = """
- name: Survey the hypervisor
  kiln.cluster.libvirt_info:
  register: hypervisor
  failed_when: not hypervisor.answered
"""

RETURN = """
answered:
  description: Whether libvirt answered.
  returned: always
  type: bool
reason:
  description: Why it did not.
  returned: otherwise
  type: str
installed:
  description: Whether libvirt is installed, and so may have VMs.
  returned: otherwise
  type: bool
has_pycdlib:
  description: Whether seeds can be built here.
  returned: when libvirt answered
  type: bool
host:
  description:
    - Its C(arch), C(cpus), C(memory) and operating C(system), whether it offers C(kvm), and the C(guests) it can run.
    - Also libvirt's C(version), and that of C(qemu).
  returned: when libvirt answered
  type: dict
free_memory:
  description: In bytes, counting the page cache as free.
  returned: when libvirt answered
  type: int
routes:
  description: The interface of each route. Empty for a remote O(uri).
  returned: when libvirt answered
  type: dict
interfaces:
  description: The host's network interfaces. Null for a remote O(uri).
  returned: when libvirt answered
  type: list
pools:
  description: Every pool.
  returned: when libvirt answered
  type: list
room:
  description: Total and free bytes, by the folder of each active pool and, unless O(uri) is remote, of O(folders).
  returned: when libvirt answered
  type: dict
inactive:
  description: The pools in O(refresh) that are inactive, so that their volumes cannot be listed.
  returned: when libvirt answered
  type: list
volumes:
  description: The volumes of every active pool of files.
  returned: when libvirt answered
  type: list
networks:
  description: Every network, with the VMs that use it.
  returned: when libvirt answered
  type: list
cut_off:
  description: The networks whose forwarded packets iptables drops. Empty for a remote O(uri), and for anyone but root.
  returned: when libvirt answered
  type: list
domains:
  description: Every VM's name, UUID, MACs and files; its owner; and its definition, if it is marked or in O(others).
  returned: when libvirt answered
  type: list
claims:
  description: The names of the claims with which runs of Kiln keep each other off a cluster.
  returned: when libvirt answered
  type: list
others:
  description: For each VM that O(others) matches, its C(addresses) by MAC, its disks' C(sizes), and its C(seeds).
  returned: when libvirt answered
  type: dict
"""


from ..module_utils.frame import Call, Module, Result
from ..module_utils.libvirt.connection import URI_OPTION
from ..module_utils.libvirt.survey import survey

NAMES = {"type": "list", "elements": "str", "default": []}


def logic(call: Call) -> Result:
    return survey(*(call.params[name] for name in ("uri", "refresh", "folders", "others")))


MODULE = Module(logic, {**URI_OPTION, "refresh": NAMES, "folders": NAMES, "others": NAMES})

if __name__ == "__main__":
    MODULE.main()
