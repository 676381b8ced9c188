#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_file_volume
short_description: Keep a small document in a libvirt pool
description:
  - Stores text, such as an Ignition config, in a volume that only its owner can read. The text is never shown.
  - Remove the volume with M(kiln.cluster.libvirt_overlay_volume).
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.libvirt
options:
  name:
    description: The volume's name.
    type: str
  pool: &pool
    description: The pool that holds it.
    type: str
    default: default
  content: &content
    description: The text.
    type: str
  volumes:
    description: Many in one call, which is much faster than a loop. Each item takes the options above.
    type: list
    elements: dict
    suboptions:
      name: {description: As above., type: str, required: true}
      pool: *pool
      content: *content
"""

EXAMPLES = """
- name: Store an Ignition config
  kiln.cluster.libvirt_file_volume:
    pool: lab
    name: web.ign
    content: "{{ lookup('ansible.builtin.file', 'web.ign') }}"
  register: ignition
"""

RETURN = """
path:
  description: The volume's file on the hypervisor.
  returned: when it exists
  type: str
changes:
  description: Each difference, with its kind.
  returned: without O(volumes)
  type: list
  elements: str
volumes:
  description: For each item, its C(name), C(changed) and the other values on this page.
  returned: with O(volumes)
  type: list
  elements: dict
"""

from ..module_utils.libvirt.modules.libvirt_file_volume import MODULE

if __name__ == "__main__":
    MODULE.main()
