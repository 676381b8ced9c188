#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_overlay_volume
short_description: Manage a qcow2 overlay or a blank disk in a libvirt pool
description:
  - Makes a copy-on-write overlay on a base image, or a blank disk, that only its owner can read.
  - The disk grows, also under a running guest. It never shrinks, and is never smaller than its base.
  - A disk that exists keeps its base. One that a VM uses, or that backs another volume, is never deleted.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.libvirt
  - kiln.cluster.libvirt.in_use
options:
  name:
    description: The volume's name. End it in C(.qcow2) or C(.raw), which AppArmor needs in unusual folders.
    type: str
  pool: &pool
    description: The pool that holds it.
    type: str
    default: default
  base: &base
    description: The base's path, or its volume name in O(pool). Without one the disk is blank.
    type: str
  size: &size
    description: The size, such as V(20G). A bare number is GiB. The default is the base's.
    type: str
  format: &format
    description: The format of a blank disk.
    type: str
    choices: [qcow2, raw]
    default: qcow2
  state: &state
    description: Whether it should exist.
    type: str
    choices: [present, absent]
    default: present
  despite: &despite
    description: With O(state=absent), the VMs that do not count as using it while they are stopped.
    type: list
    elements: str
  volumes:
    description: Many in one call, which is much faster than a loop. Each item takes the options above.
    type: list
    elements: dict
    suboptions:
      name: {description: As above., type: str, required: true}
      pool: *pool
      base: *base
      size: *size
      format: *format
      state: *state
      despite: *despite
"""

EXAMPLES = """
- name: Make a root disk and a data disk
  kiln.cluster.libvirt_overlay_volume:
    volumes:
      - {pool: lab, name: web.qcow2, base: "{{ debian.path }}", size: 20G}
      - {pool: lab, name: web-data.qcow2, size: 100G}
"""

RETURN = """
path:
  description: The volume's file on the hypervisor.
  returned: when it exists
  type: str
size:
  description: Its size in bytes.
  returned: when it exists
  type: int
kept:
  description: Why it was not deleted.
  returned: with O(in_use=keep), if it is in use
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

from ..module_utils.libvirt.modules.libvirt_overlay_volume import MODULE

if __name__ == "__main__":
    MODULE.main()
