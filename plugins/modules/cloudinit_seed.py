#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: cloudinit_seed
short_description: Build a NoCloud seed ISO for cloud-init
description:
  - Builds an ISO labelled C(cidata), and writes it to a file or into a libvirt pool. Only its owner can read it.
  - An ISO that already holds the same documents is left alone. User-data is never shown.
  - cloud-init applies most of a seed once per C(instance-id), so a changed seed alone does not reconfigure a guest.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
options:
  name:
    description: The file's path or, with O(pool), the volume's name.
    type: str
    aliases: [path]
  pool: &pool
    description: The libvirt pool to write into.
    type: str
  user_data: &user_data
    description: The user-data as text, with its first line such as V(#cloud-config).
    type: str
  meta_data: &meta_data
    description: The meta-data, as text or data. The default is an C(instance-id) that follows from O(name).
    type: raw
  network_config: &network_config
    description: The network configuration, version 1 or 2, as text or data.
    type: raw
  vendor_data: &vendor_data
    description: The vendor-data, as text.
    type: str
  state: &state
    description: Whether it should exist.
    type: str
    choices: [present, absent]
    default: present
  seeds:
    description: Many in one call, which is much faster than a loop. Each item takes the options above.
    type: list
    elements: dict
    suboptions:
      name: {description: As above., type: str, required: true, aliases: [path]}
      pool: *pool
      user_data: *user_data
      meta_data: *meta_data
      network_config: *network_config
      vendor_data: *vendor_data
      state: *state
  uri:
    description: The libvirt connection, for O(pool).
    type: str
    default: qemu:///system
requirements:
  - pycdlib
  - libvirt-python, for O(pool)
"""

EXAMPLES = """
- name: Build a seed with a static address
  kiln.cluster.cloudinit_seed:
    pool: lab
    name: web.iso
    user_data: |
      #cloud-config
      ssh_authorized_keys: [ssh-ed25519 AAAA... me]
    meta_data: {instance-id: web-1, local-hostname: web}
    network_config:
      version: 2
      ethernets:
        lan:
          match: {macaddress: "52:54:00:12:34:56"}
          addresses: [192.168.150.10/24]

- name: Build a seed as a file
  kiln.cluster.cloudinit_seed:
    path: /srv/seeds/web.iso
    user_data: "{{ lookup('ansible.builtin.template', 'user-data.j2') }}"
"""

RETURN = """
path:
  description: The ISO's file.
  returned: when it exists
  type: str
changes:
  description: Each difference, with its kind.
  returned: without O(seeds)
  type: list
  elements: str
seeds:
  description: For each item, its C(name), C(changed) and the other values on this page.
  returned: with O(seeds)
  type: list
  elements: dict
"""

from ..module_utils.libvirt.modules.cloudinit_seed import MODULE

if __name__ == "__main__":
    MODULE.main()
