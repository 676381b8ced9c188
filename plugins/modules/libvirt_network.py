#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_network
short_description: Manage a libvirt NAT network with DHCP and DNS
description:
  - Makes a NAT network that is active and starts with the host. A subnet that clashes with one of the host's routes or
    with another network is refused.
  - Reservations, names and DHCP change in the running network. Other changes are stored, and take effect in the first
    run that finds no running VM on the network. Its addresses cannot change while any VM is attached.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.libvirt
  - kiln.cluster.libvirt.owner
  - kiln.cluster.libvirt.in_use
options:
  name:
    description: The network's name.
    type: str
  cidr: &cidr
    description: The IPv4 subnet. Required with O(state=present).
    type: str
  cidr6: &cidr6
    description: An IPv6 subnet, which is announced for autoconfiguration if it is a /64.
    type: str
  gateway: &gateway
    description: The host's address in O(cidr). The default is the first.
    type: str
  dhcp: &dhcp
    description: Whether to serve DHCP.
    type: bool
    default: true
  dhcp_range: &dhcp_range
    description: The addresses to lease. The default is the half of O(cidr) that the gateway is not in.
    type: dict
    suboptions:
      start: {description: The first., type: str, required: true}
      end: {description: The last., type: str, required: true}
  domain: &domain
    description: The DNS domain. The default is the network's name followed by C(.internal).
    type: str
  local_only: &local_only
    description: Whether to keep queries for the domain from the host's own resolvers.
    type: bool
    default: true
  hosts: &hosts
    description: All of the network's DNS names and DHCP reservations. Others are removed.
    type: list
    elements: dict
    suboptions:
      ip: {description: The address., type: str, required: true}
      name: {description: The name that resolves to it., type: str}
      mac: {description: The MAC for which DHCP reserves it., type: str}
      static:
        description:
          - The guest sets this address itself. While VMs run, more than two new reservations of such addresses outside
            the DHCP range take effect when the network next starts, which is much faster.
        type: bool
  state: &state
    description: Whether it should exist. V(adopted) only marks one that has no mark, and V(released) unmarks it.
    type: str
    choices: [present, absent, adopted, released]
    default: present
  networks:
    description: Many in one call, which is much faster than a loop. Each item takes the options above.
    type: list
    elements: dict
    suboptions:
      name: {description: As above., type: str, required: true}
      cidr: *cidr
      cidr6: *cidr6
      gateway: *gateway
      dhcp: *dhcp
      dhcp_range: *dhcp_range
      domain: *domain
      local_only: *local_only
      hosts: *hosts
      state: *state
"""

EXAMPLES = """
- name: Make a network in which web.lab.internal has a fixed address
  kiln.cluster.libvirt_network:
    name: lab
    cidr: 192.168.150.0/24
    hosts:
      - {name: web, ip: 192.168.150.10, mac: "52:54:00:12:34:56"}
"""

RETURN = """
gateway:
  description: The host's address, which is also the DNS server.
  returned: with O(state=present)
  type: str
domain:
  description: The DNS domain.
  returned: with O(state=present)
  type: str
kept:
  description: Why it was not deleted.
  returned: with O(in_use=keep), if it is in use
  type: str
changes:
  description: Each difference, with its kind.
  returned: without O(networks)
  type: list
  elements: str
networks:
  description: For each item, its C(name), C(changed) and the other values on this page.
  returned: with O(networks)
  type: list
  elements: dict
"""

from ..module_utils.libvirt.modules.libvirt_network import MODULE

if __name__ == "__main__":
    MODULE.main()
