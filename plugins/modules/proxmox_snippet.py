#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: proxmox_snippet
short_description: Write snippets on a Proxmox VE node
description:
  - Proxmox's API cannot upload snippets, so this module runs on the node. It writes each atomically, with mode 0600.
  - M(kiln.cluster.proxmox_snippet_vm) calls it by itself. Content never appears in the output or the diff.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: [kiln.cluster.attributes]
options:
  path:
    description: The file, in the snippets folder of a storage. That folder is made if its parent exists.
    type: path
  content: &content
    description: The text.
    type: str
  snippets:
    description: Many snippets, instead of the options of one.
    type: list
    elements: dict
    suboptions:
      path:
        description: The file.
        type: path
        required: true
      content: *content
"""

EXAMPLES = """
- name: Vendor-data for every VM of this node
  kiln.cluster.proxmox_snippet:
    path: /var/lib/vz/snippets/vendor.yaml
    content: "{{ lookup('ansible.builtin.file', 'vendor.yaml') }}"
"""

RETURN = """
changes:
  description: Each difference.
  returned: for one snippet
  type: list
  elements: str
snippets:
  description: The C(path), C(changed) and C(changes) of each snippet.
  returned: with O(snippets)
  type: list
  elements: dict
"""

from ..module_utils.frame import Call, Module, Result
from ..module_utils.proxmox.snippets import SNIPPET_OPTIONS, plan_snippet


def logic(call: Call) -> Result:
    return call.converge(plan_snippet)


MODULE = Module(logic, {}, SNIPPET_OPTIONS, "snippets", key="path")

if __name__ == "__main__":
    MODULE.main()
