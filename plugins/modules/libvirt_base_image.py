#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_base_image
short_description: Stage a base image in a libvirt pool
description:
  - Streams an image from a URL or a file, verifies it, unpacks gz, bz2, xz or zst, and stores it sparsely in a volume
    that is named by its content. A qcow2 that names a backing or data file is refused.
  - Once O(name) is staged, the source is never read again. To move to a newer image, stage it under another name.
  - An image that an interrupted run left half-stored is never used, and the next staging removes it.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.libvirt
  - kiln.cluster.libvirt.owner
  - kiln.cluster.libvirt.in_use
options:
  name:
    description: Your name for the image.
    type: str
  pool: &pool
    description: The pool that holds it.
    type: str
    default: default
  src: &src
    description: An HTTP or HTTPS URL, or a file on the controller.
    type: str
  remote_src: &remote_src
    description: Whether a file in O(src) is on the host that runs the module instead.
    type: bool
    default: false
  checksum: &checksum
    description: A digest of the source, such as V(sha256:HEX), or the URL of a list in GNU, BSD or Flatcar form.
    type: str
  validate_certs: &validate_certs
    description: Whether to verify the server's certificate.
    type: bool
    default: true
  refresh: &refresh
    description: Fetch it although it is staged. A former build stays for the disks that are built on it.
    type: bool
    default: false
  state: &state
    description: Whether it should exist.
    type: str
    choices: [present, absent]
    default: present
  images:
    description: Many in one call, which is much faster than a loop. Each item takes the options above.
    type: list
    elements: dict
    suboptions:
      name: {description: As above., type: str, required: true}
      pool: *pool
      src: *src
      remote_src: *remote_src
      checksum: *checksum
      validate_certs: *validate_certs
      refresh: *refresh
      state: *state
  proxy:
    description: The proxies to download through. The default is what the task's environment says.
    type: dict
    suboptions:
      http: {description: The proxy's URL for HTTP., type: str}
      https: {description: The proxy's URL for HTTPS., type: str}
      exceptions: {description: "The hosts to reach directly, separated by commas.", type: str}
"""

EXAMPLES = """
- name: Stage Debian
  kiln.cluster.libvirt_base_image:
    name: debian-13
    pool: lab
    src: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-amd64.qcow2
    checksum: https://cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS
  register: debian
"""

RETURN = """
path:
  description: The volume's file on the hypervisor.
  returned: when it exists
  type: str
volume:
  description: The volume's name.
  returned: when it exists
  type: str
format:
  description: V(qcow2), V(raw) or V(iso).
  returned: when it exists
  type: str
kept:
  description: Why it was not deleted.
  returned: with O(in_use=keep), if it is in use
  type: str
changes:
  description: Each difference, with its kind.
  returned: without O(images)
  type: list
  elements: str
images:
  description: For each item, its C(name), C(changed) and the other values on this page.
  returned: with O(images)
  type: list
  elements: dict
"""

import os

from ..module_utils.frame import Call, Module, Options, Result
from ..module_utils.libvirt.base_images import plan_base_image
from ..module_utils.libvirt.connection import IN_USE_OPTION, OWNER_OPTION, URI_OPTION, connect, libvirt_errors
from ..module_utils.libvirt.storage import Storage

IMAGE: Options = {
    "name": {"type": "str"},
    "pool": {"type": "str", "default": "default"},
    "src": {"type": "str"},
    "remote_src": {"type": "bool", "default": False},
    "checksum": {"type": "str"},
    "validate_certs": {"type": "bool", "default": True},
    "refresh": {"type": "bool", "default": False},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}
PROXY: Options = {
    "http": {"type": "str", "no_log": True},
    "https": {"type": "str", "no_log": True},
    "exceptions": {"type": "str"},
}
SHARED: Options = {**URI_OPTION, **OWNER_OPTION, **IN_USE_OPTION, "proxy": {"type": "dict", "options": PROXY}}


def logic(call: Call) -> Result:
    for option, variable in (("http", "http_proxy"), ("https", "https_proxy"), ("exceptions", "no_proxy")):
        if value := (call.params["proxy"] or {}).get(option):
            os.environ[variable] = value
    storage = Storage(connect(call.params["uri"]), check_mode=call.check_mode)
    owner, in_use = call.params["owner"], call.params["in_use"]
    return call.converge(lambda item: plan_base_image(storage, item, owner, in_use), errors=libvirt_errors())


MODULE = Module(logic, SHARED, IMAGE, "images")

if __name__ == "__main__":
    MODULE.main()
