"""Checks that look at several variables, or at several nodes, together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from ipaddress import ip_address, ip_interface

from ..inventory.problems import Problems, name_some
from ..inventory.specs import Inventory, NicSpec, NodeSpec, Role, nic_variable


def check_addresses(node: NodeSpec, problems: Problems) -> None:
    """For a node that has been fitted to a hypervisor."""
    for nic in node.nics:
        for option, message in (*_address_mistakes(nic, 4), *_address_mistakes(nic, 6)):
            problems.add(node.name, nic_variable(node, nic, option), message)
    if all(nic.ip == nic.ip6 == "none" for nic in node.nics) and node.boot_timeout:
        problems.add(node.name, "vm_ip", "no NIC has an address; give it one, or set vm_boot_timeout: 0")


def check_uniqueness(nodes: Iterable[NodeSpec], problems: Problems) -> None:
    users: dict[Hashable, list[tuple[str, str, str]]] = defaultdict(list)
    for node in nodes:
        for key, variable, value in _identities(node):
            users[key, value].append((node.name, variable, value))
    for claims in users.values():
        for host, variable, value in claims[1:]:
            problems.add(host, variable, f"{value} is also used by {claims[0][0]}; give each its own")


def check_cluster(inventory: Inventory, problems: Problems) -> None:
    servers = [node for node in inventory.members if node.role is Role.CONTROL_PLANE]
    if len(servers) % 2 == 0 and servers:
        advice = (
            f"{len(servers)} control-plane nodes survive no more failures than {len(servers) - 1}; use an odd number"
        )
        problems.warn(name_some(node.name for node in servers), "control_plane", advice)
    for node in servers:
        if node.address is None:
            problems.warn(node.name, "vm_ip", "etcd breaks if DHCP changes a control-plane address; set a static one")
    for node in inventory.members:
        if not node.boot_timeout:
            problems.add(node.name, "vm_boot_timeout", "Kiln must reach the nodes of a cluster; use more than 0")
        if len(node.hostname) > 63:
            problems.add(node.name, "vm_hostname", "Kubernetes labels a node with its name; use at most 63 characters")
    if inventory.cluster.vip:
        _check_vip(inventory.cluster.vip, inventory, servers, problems)


def _address_mistakes(nic: NicSpec, family: int) -> Iterator[tuple[str, str]]:
    suffix, example = ("", "/24") if family == 4 else ("6", "/64")
    written, gateway = (nic.ip, nic.gateway) if family == 4 else (nic.ip6, nic.gateway6)
    if written not in nic.static:
        return
    if "/" not in written:
        yield f"ip{suffix}", f"{written} has no prefix, and no network gives one; write it like {written}{example}"
        return
    address = ip_interface(written)
    network = address.network
    if network.num_addresses > 2 and address.ip in (network.network_address, network.broadcast_address):
        yield f"ip{suffix}", f"{address.ip} is the first or last address of {network}; choose one in between"
    if gateway is None:
        return
    if ip_address(gateway) == address.ip:
        yield f"ip{suffix}", f"{address.ip} is the gateway's address; choose another in {network}"
    elif ip_address(gateway) not in network and not (family == 6 and ip_address(gateway).is_link_local):
        yield f"gateway{suffix}", f"{gateway} is outside the node's network {network}; correct it or vm_ip{suffix}"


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
        for address in nic.addresses:
            yield "address", nic_variable(node, nic, "ip6" if ":" in address else "ip"), address


def _check_vip(vip: str, inventory: Inventory, servers: list[NodeSpec], problems: Problems) -> None:
    for node in inventory.nodes.values():
        if any(vip in (*nic.addresses, nic.gateway, nic.gateway6) for nic in node.nics):
            problems.add(node.name, "cluster_vip", f"{vip} is this node's address or gateway; choose an unused one")
    for node in servers:
        networks = [ip_interface(ip).network for nic in node.nics for ip in nic.static if "/" in ip]
        if networks and not any(ip_address(vip) in network for network in networks):
            problems.add(node.name, "cluster_vip", f"{vip} is outside {networks[0]}; choose an unused address in it")
