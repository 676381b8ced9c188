"""The variables of libvirt hypervisors."""

from __future__ import annotations

from typing import Any

from ....module_utils.libvirt.connection import DEFAULT_URI
from ....module_utils.libvirt.network_xml import NetworkSpec, check_dhcp_range
from ....module_utils.libvirt.pools import default_path
from ...inventory import values
from ...inventory.specs import HypervisorSpec, Inventory
from ...inventory.values import Origin, boolean, choice, map_of, matching, options
from ...inventory.variable import Scope, Variable

_NETWORK = options(
    cidr=values.network(4),
    cidr6=values.network(6),
    gateway=values.address,
    dhcp=boolean,
    dhcp_range=options(start=values.address, end=values.address),
    domain=values.hostname,
    local_only=boolean,
)


def _network(value: Any, origin: Origin) -> dict[str, Any]:
    network = _NETWORK(value, origin)
    if "cidr" in network:
        check_dhcp_range(NetworkSpec("", **network))
    return network


# fmt: off
VARIABLES = (
    Variable("libvirt_uri", Scope.HYPERVISOR, matching(r"qemu(\+\w+)?://\S*/\w+(\?.*)?", "a libvirt URI; write it like "
             "qemu:///system or qemu+ssh://root@host/system"),
             "The connection. With a host in it, the modules run on the controller.", DEFAULT_URI),
    Variable("libvirt_pool", Scope.HYPERVISOR, values.identifier, "The pool for images, seeds and disks. One that "
             "exists is used as it is.", default_doc="the cluster's name"),
    Variable("libvirt_pool_path", Scope.HYPERVISOR, matching(r"/[^,\n]+", "an absolute path without commas"),
             "The pool's folder.", default_doc="under `/var/lib/libvirt/images`"),
    Variable("libvirt_networks", Scope.HYPERVISOR, map_of(_network), "NAT networks by name: `cidr`, `cidr6`, `gateway` "
             "(default the first address), `dhcp` (true), `dhcp_range` (a `start` and an `end`), "
             "`domain` (`NAME.internal`), `local_only` (true).", {}),
    Variable("libvirt_manage_host", Scope.HYPERVISOR, boolean, "Install and start libvirt where it does not answer. "
             "With false, only talk to `libvirt_uri`, with no privilege escalation.", True),
    Variable("libvirt_proxy", Scope.HYPERVISOR, values.text, "The URL of an HTTP proxy for downloading images.",
             default_doc="the controller's, where that downloads"),
    Variable("libvirt_vlan_tagging", Scope.HYPERVISOR, choice("guest", "host"), "Who tags a NIC's VLAN: the `guest`, "
             "on any plain bridge, or the `host`, which needs libvirt 11 and a VLAN-aware bridge.", "guest"),
    Variable("libvirt_live_migration", Scope.HYPERVISOR, boolean, "Let `move` migrate running VMs from and to it. "
             "Their memory and disks then cross the network between the hosts unencrypted.", True),
    Variable("libvirt_migration_address", Scope.HYPERVISOR, values.text, "Where other hypervisors reach it for that.",
             default_doc="where Ansible does"),
    Variable("libvirt_move_timeout", Scope.HYPERVISOR, values.integer(1, 86400), "Seconds that a running VM's disks "
             "and memory get to arrive.", 3600),
    Variable("libvirt_shutdown_timeout", Scope.HYPERVISOR, values.integer(0, 3600), "Seconds that a guest gets to shut "
             "down before it is powered off.", 120),
)
# fmt: on


def pool_of(inventory: Inventory, hypervisor: HypervisorSpec) -> str:
    return str(hypervisor.settings["libvirt_pool"] or inventory.cluster.name)


def folder_of(inventory: Inventory, hypervisor: HypervisorSpec) -> str:
    """Where the pool would be made."""
    return str(hypervisor.settings["libvirt_pool_path"] or default_path(pool_of(inventory, hypervisor))).rstrip("/")


def networks_of(hypervisor: HypervisorSpec) -> dict[str, NetworkSpec]:
    given = hypervisor.settings["libvirt_networks"]
    return {name: NetworkSpec(name, **network) for name, network in given.items() if "cidr" in network}
