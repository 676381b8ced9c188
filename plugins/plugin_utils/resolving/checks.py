"""Checks that look at several variables, or at several nodes, together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from ipaddress import ip_address, ip_interface

from ..inventory.problems import Problems, name_some
from ..inventory.specs import Inventory, NicSpec, NodeSpec, Role, nic_variable
from .addresses import address_option, nic_doubts, nic_mistakes


def check_addresses(node: NodeSpec, problems: Problems) -> None:
    """For a node that has been fitted to a hypervisor."""
    for nic in node.nics:
        mistakes = nic_mistakes(nic)
        report = problems.add if mistakes else problems.warn
        for option, message in mistakes or nic_doubts(nic):
            report(node.name, nic_variable(node, nic, option), message)
        for option in _left_to_the_guest(nic) if node.first_boot == "none" else ():
            message = "does not reach a guest with vm_first_boot: none; set it up inside the guest"
            problems.warn(node.name, nic_variable(node, nic, option), message)
    if all(nic.ip == nic.ip6 == "none" for nic in node.nics) and node.boot_timeout:
        problems.add(node.name, "vm_ip", "no NIC has an address; give it one, or set vm_boot_timeout: 0")
    first = node.nics[0].name
    for option, value in node.settings["vm_nics"].get(first, {}).items():
        if option not in ("network", "bridge") and (node.settings.get(f"vm_{option}") or value) != value:
            advice = "remove either, or set vm_bridge or vm_network to get a NIC in front of those in vm_nics"
            problems.warn(node.name, f"vm_{option}", f"is not used, because vm_nics.{first}.{option} is set; {advice}")


def check_uniqueness(nodes: Iterable[NodeSpec], problems: Problems) -> None:
    users: dict[Hashable, list[tuple[str, str, str]]] = defaultdict(list)
    for node in nodes:
        for key, variable, value in _identities(node):
            users[key, value].append((node.name, variable, value))
    for claims in users.values():
        for host, variable, value in claims[1:]:
            problems.add(host, variable, f"{value} is also used by {claims[0][0]}; give each its own")


def check_cluster(inventory: Inventory, problems: Problems, *, has_etcd: bool) -> None:
    servers = [node for node in inventory.members if node.role is Role.CONTROL_PLANE]
    if has_etcd:
        _check_etcd(servers, problems)
    for node in inventory.members:
        if node.first_boot == "none":
            problems.add(node.name, "vm_first_boot", "Kiln must log in to the nodes of a cluster; move it to `vms`")
        elif not node.boot_timeout:
            problems.add(node.name, "vm_boot_timeout", "Kiln must reach the nodes of a cluster; use more than 0")
        if len(node.hostname) > 63:
            problems.add(node.name, "vm_hostname", "Kubernetes labels a node with its name; use at most 63 characters")
    if inventory.cluster.vip:
        _check_vip(inventory.cluster.vip, inventory, servers, problems)


def _check_etcd(servers: list[NodeSpec], problems: Problems) -> None:
    if len(servers) % 2 == 0 and servers:
        advice = (
            f"{len(servers)} control-plane nodes survive no more failures than {len(servers) - 1}; use an odd number"
        )
        problems.warn(name_some(node.name for node in servers), "control_plane", advice)
    for node in servers:
        if node.address is None and not node.bare:
            problems.warn(node.name, "vm_ip", "etcd breaks if DHCP changes a control-plane address; set a static one")


def _left_to_the_guest(nic: NicSpec) -> list[str]:
    # A libvirt network hands out a static IPv4 address by DHCP.
    needs_a_seed = {"ip": nic.bridge and nic.ip in nic.static, "ip6": nic.ip6 in nic.static, "vlan": nic.guest_vlan}
    return [option for option, needs in needs_a_seed.items() if needs]


def _identities(node: NodeSpec) -> Iterator[tuple[str, str, str]]:
    yield "name", "vm_name", node.vm_name
    if node.vm_id is not None:
        yield "id", "vm_id", str(node.vm_id)
    if node.state == "absent":
        return
    yield "hostname", "vm_hostname", node.hostname
    for nic in node.nics:
        if nic.mac:
            yield "mac", nic_variable(node, nic, "mac"), nic.mac
        for address in nic.all_static:
            yield "address", nic_variable(node, nic, address_option(nic, address)), address.partition("/")[0]


def _check_vip(vip: str, inventory: Inventory, servers: list[NodeSpec], problems: Problems) -> None:
    for node in inventory.nodes.values():
        taken = (address for nic in node.nics for address in (*nic.all_static, *(r.via for r in nic.all_routes)))
        if vip in (address.partition("/")[0] for address in taken):
            problems.add(node.name, "cluster_vip", f"{vip} is this node's address or gateway; choose an unused one")
    for node in servers:
        networks = [ip_interface(ip).network for nic in node.nics for ip in nic.all_static if "/" in ip]
        # A lone address says nothing of what else is on its link.
        known = networks and all(network.num_addresses > 1 for network in networks)
        if known and not any(ip_address(vip) in network for network in networks):
            problems.add(node.name, "cluster_vip", f"{vip} is outside {networks[0]}; choose an unused address in it")
