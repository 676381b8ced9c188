#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_pool
short_description: Manage a libvirt directory pool
description:
  - Makes a directory pool that is active and starts with the host.
  - A pool of that name that somebody else made is used as it is, and never changed or deleted.
  - Only an empty pool is deleted. Its folder goes with it if this module made the folder.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.libvirt
  - kiln.cluster.libvirt.owner
  - kiln.cluster.libvirt.in_use
options:
  name:
    description: The pool's name.
    type: str
  path: &path
    description: Its folder. The default is one named after the pool in C(/var/lib/libvirt/images).
    type: str
  state: &state
    description: Whether it should exist.
    type: str
    choices: [present, absent]
    default: present
  pools:
    description: Many in one call, which is much faster than a loop. Each item takes the options above.
    type: list
    elements: dict
    suboptions:
      name: {description: As above., type: str, required: true}
      path: *path
      state: *state
"""

EXAMPLES = """
- name: Make a pool for the lab's disks
  kiln.cluster.libvirt_pool:
    name: lab
    path: /srv/lab
"""

RETURN = """
path:
  description: The folder on the hypervisor.
  returned: when it exists
  type: str
kept:
  description: Why it was not deleted.
  returned: with O(in_use=keep), if it is in use
  type: str
changes:
  description: Each difference, with its kind.
  returned: without O(pools)
  type: list
  elements: str
pools:
  description: For each item, its C(name), C(changed) and the other values on this page.
  returned: with O(pools)
  type: list
  elements: dict
"""

from ..module_utils.frame import Call, Module, Options, Result
from ..module_utils.libvirt.connection import IN_USE_OPTION, OWNER_OPTION, URI_OPTION, connect, libvirt_errors
from ..module_utils.libvirt.pools import plan_pool

POOL: Options = {
    "name": {"type": "str"},
    "path": {"type": "str"},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


def logic(call: Call) -> Result:
    connection, owner, in_use = connect(call.params["uri"]), call.params["owner"], call.params["in_use"]
    return call.converge(lambda item: plan_pool(connection, item, owner, in_use), errors=libvirt_errors())


MODULE = Module(logic, {**URI_OPTION, **OWNER_OPTION, **IN_USE_OPTION}, POOL, "pools")

if __name__ == "__main__":
    MODULE.main()
