"""Networks without the cluster's mark: attaching to them, and putting the mark on or taking it off."""

from __future__ import annotations

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from ....module_utils.changes import Change, creation, deletion
from ....module_utils.libvirt.network_xml import has_shape, subnets
from ....module_utils.libvirt.xml import is_marked, parse
from ...inventory.specs import NodeSpec, nic_variable
from ...providers.backend import Intent, Request
from .steps import LibvirtStep
from .variables import networks_of
from .workload import Workload


def release_networks(work: Workload) -> Iterator[Change]:
    for name, network in work.observed.networks.items():
        if network.belongs_to(work.owner):
            work.items[LibvirtStep.NETWORKS].append({"name": name, "state": "released"})
            yield deletion(f"network {name} mark")


def adopt_networks(request: Request, work: Workload) -> Iterator[Change]:
    """Of `libvirt_networks`, those that `release` left: they are just as Kiln makes them, and serve no other VM."""
    ours = {node.vm_name for node in request.inventory.nodes.values()} | set(work.observed.adopted)
    used = {nic.network for o in request.orders if o.spec and o.intent is Intent.ADOPT for nic in o.spec.nics}
    for name, spec in networks_of(request.hypervisor).items():
        found = work.observed.networks.get(name)
        if found is None or found.belongs_to(work.owner):
            continue
        if not is_marked(config := parse(found.config)) and has_shape(config, spec) and ours.issuperset(found.users):
            work.items[LibvirtStep.NETWORKS].append({"name": name, "state": "adopted"})
            yield creation(f"network {name} mark")
        elif name in used:
            advice = "remove it from there, and the VMs go on using it as it is"
            message = f"the network is not as Kiln would make it, or it serves other VMs too; {advice}"
            work.problems.add(request.hypervisor.name, f"libvirt_networks.{name}", message)


def check_addresses(node: NodeSpec, request: Request, work: Workload) -> None:
    """For a guest that is about to be given its addresses, on a network where Kiln reserves none."""
    for nic in node.nics:
        network = work.observed.networks.get(nic.network or "")
        if network is None or not nic.addresses or network.belongs_to(work.owner):
            continue
        root = parse(network.live or network.config)
        for host in root.iterfind("ip/dhcp/host[@mac]"):
            mac = host.get("mac", "").lower()
            if host.get("ip") in nic.addresses and mac != nic.mac and (holders := request.survey.macs.get(mac)):
                message = f"the network {network.name} reserves {host.get('ip')} for {holders[0].label}; choose another"
                work.problems.add(node.name, nic_variable(node, nic, "ip"), message)
        routed = any(each.is_dynamic(4) or any(route.is_default for route in each.all_routes) for each in node.nics)
        for ip, subnet in zip(root.iterfind("ip[@address]"), map(ip_network, subnets(root)), strict=True):
            if not routed and root.find("forward") is not None and ip_address(nic.addresses[0]) in subnet:
                message = f"is not set, so the guest cannot leave {network.name}; its router is {ip.get('address')}"
                work.problems.warn(node.name, nic_variable(node, nic, "gateway"), message)
