#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: proxmox_image
short_description: Stage disk images and ISOs on a Proxmox VE storage
description:
  - The node downloads a C(.qcow2) or C(.iso) URL by itself. Anything else, or whatever the node cannot reach, is
    fetched, verified and unpacked where the module runs, and then uploaded.
  - The file is named after its owner, source and content. While it is there, the source is not contacted again.
  - A seed that M(kiln.cluster.cloudinit_seed) wrote to a path is uploaded like any other ISO.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.proxmox
  - kiln.cluster.proxmox.owner
requirements:
  - requests-toolbelt, to upload without holding the image in memory
options:
  node:
    description: The node whose storage it is. Any node will do for shared storage.
    type: str
    required: true
  name:
    description: A label, which becomes part of the file's name.
    type: str
  state: &state
    description:
      - V(present) unless given. V(absent) deletes the owner's files with this label, or the one with this file name.
      - A file that a VM has attached is kept.
    type: str
    choices: [present, absent]
  source: &source
    description: A URL or a path, which may be packed with gz, bz2, xz or zst.
    type: str
  checksum: &checksum
    description: A digest such as V(sha256:HEX), or the URL or path of a checksum list.
    type: str
  content: &content
    description: V(import), unless given, for a disk image; or V(iso). The storage must have that content type.
    type: str
    choices: [import, iso]
  storage: &storage
    description: A file-based storage, V(local) unless given.
    type: str
  on_node: &on_node
    description: Another node than O(node), for this image.
    type: str
  download: &download
    description: Who fetches a URL. V(auto), unless given, tries the node first.
    type: str
    choices: [auto, node, controller]
  refresh: &refresh
    description: Fetch it although it is staged. If it has changed, the former file goes, unless a VM has it attached.
    type: bool
  images:
    description: Many images, instead of the options of one.
    type: list
    elements: dict
    suboptions:
      name:
        description: A label.
        type: str
        required: true
      state: *state
      source: *source
      checksum: *checksum
      content: *content
      storage: *storage
      on_node: *on_node
      download: *download
      refresh: *refresh
"""

EXAMPLES = """
- name: Stage Debian
  kiln.cluster.proxmox_image:
    api_url: https://pve1.example.org:8006
    api_token: "{{ vault_proxmox_token }}"
    node: pve1
    name: debian-13
    source: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-amd64.qcow2
    checksum: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
  delegate_to: localhost
  register: debian
"""

RETURN = """
volume:
  description: The volume id, for the C(image) or C(iso) of a VM. In check mode it may end in a wildcard.
  returned: for one image that is present
  type: str
kept:
  description: The volumes that were not deleted, because a VM has them attached.
  returned: for one image that is absent
  type: list
  elements: str
images:
  description: The C(name), C(changed), C(changes), and C(volume) or C(kept) of each image.
  returned: with O(images)
  type: list
  elements: dict
"""

from ..module_utils.frame import Call, Module, Result
from ..module_utils.proxmox.api import NODE_OPTIONS, Api
from ..module_utils.proxmox.directory import Directory
from ..module_utils.proxmox.images import IMAGE_OPTIONS, Stager


def logic(call: Call) -> Result:
    directory, node, owner = Directory(Api(call.params, warn=call.warn)), call.params["node"], call.params["owner"]
    return call.converge(lambda item: Stager(directory, item["on_node"] or node, owner).plan(item), workers=2)


MODULE = Module(logic, NODE_OPTIONS, IMAGE_OPTIONS, "images")

if __name__ == "__main__":
    MODULE.main()
