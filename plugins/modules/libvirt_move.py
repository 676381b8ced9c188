#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_move
short_description: Internal. Move VMs between libvirt hosts and pools
description:
  - A step of the playbook C(kiln.cluster.move). It runs on the controller, which needs libvirt-python.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
attributes:
  check_mode:
    support: none
options:
  uri:
    description: The target's connection, as every step is given it. Each move says how its hosts are reached.
    type: str
  owner:
    description: The id of the cluster that the VMs belong to.
    type: str
    required: true
  moves:
    description: The moves, as the plan has made them.
    type: list
    elements: dict
    required: true
"""

EXAMPLES = """
- name: Move nothing
  kiln.cluster.libvirt_move:
    owner: standalone
    moves: []
"""
