"""Reads and changes NAT networks."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..changes import creation, deletion
from ..errors import KilnError
from ..frame import ResourcePlan
from ..marks import Mark
from .connection import libvirt, still_needed
from .firewall import CUT_OFF, cut_off
from .host import read_routes
from .network_xml import Network, NetworkPlan, NetworkSpec, compare_network
from .storage import definitions
from .xml import Element, attribute, is_marked, parse, render, tag, write_mark


def read_networks(connection: Any, domains: Mapping[str, list[Element]] | None = None) -> dict[str, Network]:
    """`domains` holds each domain's `definitions`, for a caller that has read them already."""
    if domains is None:
        domains = {domain.name(): definitions(domain) for domain in connection.listAllDomains()}
    sources = {name: [_sources(root) for root in roots] for name, roots in sorted(domains.items())}
    return {network.name(): _read_network(network, sources) for network in connection.listAllNetworks()}


def _sources(domain: Element) -> set[tuple[str, str]]:
    return {pair for source in domain.iterfind("devices/interface/source") for pair in source.items()}


def _read_network(network: Any, sources: Mapping[str, list[set[tuple[str, str]]]]) -> Network:
    config = network.XMLDesc(libvirt.VIR_NETWORK_XML_INACTIVE)
    # A VM may name the network's bridge in place of the network.
    ways_in = {("network", network.name()), ("bridge", attribute(parse(config), "bridge", "name"))}
    return Network(
        name=network.name(),
        config=config,
        live=network.XMLDesc() if network.isActive() else None,
        autostart=bool(network.autostart()),
        users=[name for name, views in sources.items() if any(ways_in & view for view in views)],
        running_users=[name for name, views in sources.items() if len(views) > 1 and ways_in & views[0]],
    )


def plan_network(
    connection: Any, uri: str, owner: str, in_use: str, warn: Callable[[str], None], item: dict[str, Any]
) -> ResourcePlan:
    networks = read_networks(connection)
    if item["state"] in ("adopted", "released"):
        return _plan_marking(connection, networks.get(item["name"]), owner, adopt=item["state"] == "adopted")
    if item["state"] == "absent":
        return (
            _plan_deletion(connection, networks[item["name"]], owner, in_use)
            if item["name"] in networks
            else ResourcePlan()
        )
    spec = (
        NetworkSpec(**{key: value for key, value in item.items() if key != "state" and value is not None})
        if item["cidr"]
        else None
    )
    if spec is None:
        raise KilnError("a network needs a cidr")
    try:
        if ipaddress.ip_address(spec.router) not in ipaddress.ip_network(spec.cidr):
            raise KilnError(f"the gateway {spec.router} is outside {spec.cidr}")
        plan = compare_network(spec, networks, read_routes(uri), owner)
    except ValueError as error:
        raise KilnError(str(error)) from None

    def apply() -> None:
        if cut_off(uri, [_read_network(_apply(connection, plan), {})]):
            warn(f"network {item['name']}: {CUT_OFF}")

    return ResourcePlan(plan.changes, apply, {"gateway": spec.router, "domain": spec.dns_domain})


def _apply(connection: Any, plan: NetworkPlan) -> Any:
    network = connection.networkDefineXML(render(plan.definition))
    if network.isActive() and plan.restart:
        network.destroy()
    if network.isActive():
        # libvirt deletes a DNS entry that matches by address or by name, and one name may have two addresses.
        removals = [
            (
                kind,
                tag("host", tag("hostname", "by-address.invalid"), ip=entry.get("ip")) if kind == "DNS name" else entry,
            )
            for kind, entry in plan.removals
        ]
        _update(network, libvirt.VIR_NETWORK_UPDATE_COMMAND_DELETE, removals)
        _update(network, libvirt.VIR_NETWORK_UPDATE_COMMAND_ADD_LAST, plan.additions)
    else:
        network.create()
    network.setAutostart(True)
    return network


def _update(network: Any, command: int, entries: Iterable[tuple[str, Element]]) -> None:
    sections = {
        "DHCP range": libvirt.VIR_NETWORK_SECTION_IP_DHCP_RANGE,
        "reservation": libvirt.VIR_NETWORK_SECTION_IP_DHCP_HOST,
        "DNS name": libvirt.VIR_NETWORK_SECTION_DNS_HOST,
    }
    for kind, entry in entries:
        network.update(command, sections[kind], -1, render(entry), libvirt.VIR_NETWORK_UPDATE_AFFECT_LIVE)


def _plan_marking(connection: Any, found: Network | None, owner: str, *, adopt: bool) -> ResourcePlan:
    if adopt == bool(found and found.belongs_to(owner)):
        return ResourcePlan()
    if found is None:
        raise KilnError("there is no such network to adopt")
    root = parse(found.config)
    if adopt and is_marked(root):
        raise KilnError("the network has another owner, who must release it first")
    write_mark(root, Mark(owner, root.findtext("uuid", "")) if adopt else None)
    return ResourcePlan([(creation if adopt else deletion)("mark")], lambda: connection.networkDefineXML(render(root)))


def _plan_deletion(connection: Any, found: Network, owner: str, in_use: str) -> ResourcePlan:
    if not found.belongs_to(owner):
        raise KilnError(f"the network was not made by Kiln for the owner {owner}, so it is not deleted")
    if found.users:
        return still_needed("network", f"it is used by {', '.join(found.users[:5])}", in_use)

    def apply() -> None:
        network = connection.networkLookupByName(found.name)
        persistent = network.isPersistent()
        if found.live:
            network.destroy()
        if persistent:
            network.undefine()

    return ResourcePlan([deletion("network")], apply)
