"""What a libvirt hypervisor makes of a node's spec, from the inventory alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from ipaddress import ip_address, ip_interface, ip_network
from itertools import combinations

from ....module_utils.errors import KilnError
from ....module_utils.libvirt.domain_devices import host_device_source
from ....module_utils.libvirt.domain_spec import HostDevice
from ....module_utils.libvirt.network_xml import NetworkSpec
from ...inventory.problems import Problems, suggest
from ...inventory.specs import HypervisorSpec, NicSpec, NodeSpec, family_of, nic_variable
from .variables import networks_of

Reject = Callable[[str, str], None]


def check_networks(hypervisor: HypervisorSpec, problems: Problems) -> None:
    def reject(message: str) -> None:
        problems.add(hypervisor.name, "libvirt_networks", message)

    networks = networks_of(hypervisor)
    for name in hypervisor.settings["libvirt_networks"].keys() - networks.keys():
        reject(f"{name} has no cidr; add one, such as 192.168.150.0/24")
    for network in networks.values():
        subnet, router = ip_network(network.cidr), ip_address(network.router)
        if router not in subnet or router in (subnet.network_address, subnet.broadcast_address):
            reject(f"{network.name}: the gateway {router} is not a usable address in {subnet}; choose one that is")
    for one, other in combinations(networks.values(), 2):
        if ip_network(one.cidr).overlaps(ip_network(other.cidr)):
            reject(f"{one.name} and {other.name} overlap; give each its own subnet")


def fit_node(node: NodeSpec, hypervisor: HypervisorSpec, problems: Problems) -> NodeSpec:
    if node.image.template:
        problems.add(node.name, "vm_image", "libvirt has no templates; give the template's disk as `volume`")
    if node.root_disk.format == "raw":
        problems.add(node.name, "vm_disk_options", "on libvirt the root disk is a qcow2 overlay; remove `format`")
    for device in node.devices:
        try:
            host_device_source(HostDevice(device.name, device.pci, device.usb))
        except KilnError as error:
            problems.add(node.name, "vm_devices", str(error))

    def fitted(nic: NicSpec) -> NicSpec:
        return _fit_nic(
            nic, hypervisor, lambda option, text: problems.add(node.name, nic_variable(node, nic, option), text)
        )

    first, *others = map(fitted, node.nics)
    # Only the first NIC takes its network's routes and DNS: a guest should have one default route.
    network = networks_of(hypervisor).get(first.network or "")
    defaults = [route for nic in node.nics for route in nic.routes if route.is_default and not route.metric]
    nics = (_routed(first, network, {family_of(route.via) for route in defaults}) if network else first, *others)
    return replace(node, nics=nics, root_disk=replace(node.root_disk, bus=node.root_disk.bus or "virtio"))


def _fit_nic(nic: NicSpec, hypervisor: HypervisorSpec, reject: Reject) -> NicSpec:
    networks = networks_of(hypervisor)
    if nic.bridge:
        in_guest = hypervisor.settings["libvirt_vlan_tagging"] == "guest"
        return replace(nic, vlan=None, guest_vlan=nic.vlan) if in_guest else nic
    if nic.vlan:
        reject("vlan", "a NAT network has no VLANs; put the NIC on a bridge")
    if nic.network is None and len(networks) != 1:
        reject("network", "the NIC is on nothing; name one of libvirt_networks, or set a bridge")
        return nic
    name = nic.network or next(iter(networks))
    if name in networks:
        return _join(replace(nic, network=name), networks[name], reject)
    if any("/" not in address for address in nic.static) and name not in hypervisor.settings["libvirt_networks"]:
        advice = f"{suggest(name, networks)} (a network that is not Kiln's needs the address with its prefix)"
        reject("network", f"{name} is not in libvirt_networks: {advice}")
    return nic


def _join(nic: NicSpec, network: NetworkSpec, reject: Reject) -> NicSpec:
    """Check the addresses against the network, and give them its prefix."""
    if nic.ip == "dhcp" and not network.dhcp:
        reject("ip", f"the network {network.name} has no DHCP; give the NIC an address in {network.cidr}")
    if nic.ip6 == "dhcp":
        reject("ip6", "Kiln's networks have no DHCPv6; use `auto` or an address")
    if nic.ip6 != "none" and not network.cidr6:
        reject("ip6", f"the network {network.name} has no IPv6; give it a cidr6")
        return nic

    def within(option: str, written: str, cidr: str, router: str | None) -> str:
        address, subnet = ip_interface(written), ip_network(cidr)
        if address.ip not in subnet or ("/" in written and address.network != subnet):
            reject(option, f"{written} is outside the network {network.name}; choose an address in {cidr}")
        elif str(address.ip) == router:
            reject(option, f"{address.ip} is the gateway of the network {network.name}; choose another in {cidr}")
        return f"{address.ip}/{subnet.prefixlen}"

    if nic.ip in nic.static:
        nic = replace(nic, ip=within("ip", nic.ip, network.cidr, network.router))
    if nic.ip6 in nic.static and network.cidr6:
        nic = replace(nic, ip6=within("ip6", nic.ip6, network.cidr6, network.router6))
    for address in nic.extra_ips:
        if address.partition("/")[0] in (network.router, network.router6):
            reject("extra_ips", f"{address} is the gateway of the network {network.name}; choose another")
    return nic.with_prefixes(*filter(None, (network.cidr, network.cidr6)))


def _routed(nic: NicSpec, network: NetworkSpec, routed: set[int]) -> NicSpec:
    """`routed` are the IP versions for which the user wrote a default route."""
    server = network.router6 if nic.ip == "none" else network.router
    return replace(
        nic,
        gateway=nic.gateway or (network.router if nic.ip in nic.static and 4 not in routed else None),
        gateway6=nic.gateway6 or (network.router6 if nic.ip6 in nic.static and 6 not in routed else None),
        dns=nic.dns or ((server,) if server and nic.static else ()),
        dns_search=nic.dns_search or ((network.dns_domain,) if nic.static else ()),
    )
