#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_steps
short_description: Internal. Run several of the libvirt modules in one call
description:
  - Packing and starting a module costs half a second, so consecutive steps of a plan travel together.
  - They run in order, each with its arguments checked as its own module would, up to the first that fails.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes
options:
  steps:
    description: A JSON list of pairs, each a module's full name and its arguments.
    type: str
    required: true
"""

EXAMPLES = """
- name: Make a blank disk
  kiln.cluster.libvirt_steps:
    steps: "{{ [['kiln.cluster.libvirt_overlay_volume', {'name': 'data.qcow2', 'size': '1G'}]] | to_json }}"
"""

RETURN = """
steps:
  description: The result of each step that ran.
  returned: always
  type: list
  elements: dict
"""

import json

from ..module_utils.frame import Call, Module, Result
from ..module_utils.libvirt.modules import (
    cloudinit_seed,
    libvirt_domain,
    libvirt_file_volume,
    libvirt_network,
    libvirt_overlay_volume,
)

CARRIED = (cloudinit_seed, libvirt_domain, libvirt_file_volume, libvirt_network, libvirt_overlay_volume)


def logic(call: Call) -> Result:
    modules = {f"kiln.cluster.{each.__name__.rpartition('.')[2]}": each.MODULE for each in CARRIED}
    results = []
    for name, arguments in json.loads(call.params["steps"]):
        results.append(modules[name].call(arguments, check_mode=call.check_mode, diff=call.diff))
        if results[-1].get("failed"):
            break
    return {"steps": results, "changed": any(result.get("changed") for result in results), "invocation": {}}


MODULE = Module(logic, {"steps": {"type": "str", "required": True, "no_log": True}})

if __name__ == "__main__":
    MODULE.main()
