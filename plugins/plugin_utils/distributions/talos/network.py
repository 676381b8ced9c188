"""A node's NICs, in Talos's terms. Each is matched by its MAC, and known to patches as `nic-NAME`."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator, Sequence
from typing import Any

from ...inventory.specs import NicSpec, Route

Json = dict[str, Any]

_FIRST_METRIC = 1024  # Talos's default. Later NICs get higher ones, so the first gateway wins.


def document(kind: str, **fields: Any) -> Json:
    return {"apiVersion": "v1alpha1", "kind": kind, **_given(**fields)}


def network_documents(nics: Sequence[NicSpec], vip: str | None) -> Iterator[Json]:
    for index, nic in enumerate(nics):
        name, metric = _addressed_link(nic), _FIRST_METRIC + index
        selector = {"match": f'mac(link.permanent_addr) == "{nic.mac}"'}
        yield document("LinkAliasConfig", name=_alias(nic), selector=selector)
        # Being up is all that IPv6 autoconfiguration needs.
        link = {"name": _alias(nic), "up": True, "mtu": nic.guest_mtu}
        addressing = {
            "addresses": [{"address": address} for address in nic.all_static],
            "routes": _routes(nic, metric),
        }
        if nic.guest_vlan:
            yield document("LinkConfig", **link)
            yield document("VLANConfig", name=name, up=True, parent=_alias(nic), vlanID=nic.guest_vlan, **addressing)
        else:
            yield document("LinkConfig", **link, **addressing)
        if nic.ip == "dhcp":
            yield document("DHCPv4Config", name=name, routeMetric=metric, clientIdentifier="mac")
        if nic.ip6 == "dhcp":
            yield document("DHCPv6Config", name=name, routeMetric=metric)
    servers = [{"address": address} for address in dict.fromkeys(address for nic in nics for address in nic.dns)]
    domains = list(dict.fromkeys(domain for nic in nics for domain in nic.dns_search))
    if servers or domains:
        yield document("ResolverConfig", nameservers=servers, searchDomains=_given(domains=domains))
    if vip:
        address = ipaddress.ip_address(vip)
        holder = next((nic for nic in nics if any(address in _subnet(own) for own in nic.all_static)), nics[0])
        yield document("Layer2VIPConfig", name=vip, link=_addressed_link(holder))


def node_subnets(nics: Sequence[NicSpec]) -> list[str]:
    """Where the kubelet and etcd take their addresses: the first NIC that has a static one."""
    own = next((nic.static for nic in nics if nic.static), ())
    extras = [ipaddress.ip_interface(address).ip for nic in nics for address in nic.extra_ips]
    # Of several addresses in a subnet, Talos would take the lowest.
    shared = {address for address in own if any(extra in _subnet(address) for extra in extras)}
    return [str(_subnet(address.partition("/")[0] if address in shared else address)) for address in own]


def seed_network(nics: Sequence[NicSpec]) -> Json:
    """The seed's network-config, in the part of cloud-init's version 2 that Talos reads."""
    ethernets: Json = {}
    vlans: Json = {}
    for index, nic in enumerate(nics):
        link = f"eth{index}"  # Talos finds a VLAN's link by the kernel's name, and not by the match.
        ethernets[link] = _given(match={"macaddress": nic.mac}, mtu=nic.guest_mtu)
        if nic.guest_vlan:
            vlans[nic.vlan_interface] = {"id": nic.guest_vlan, "link": link}
        addressed = vlans[nic.vlan_interface] if nic.guest_vlan else ethernets[link]
        addressed |= _given(
            dhcp4=nic.ip == "dhcp",
            dhcp6=nic.ip6 == "dhcp",
            addresses=list(nic.all_static),
            routes=[_seed_route(nic, route, _FIRST_METRIC + index) for route in nic.all_routes],
            nameservers=_given(addresses=list(nic.dns)),
        )
    return {"version": 2, "ethernets": ethernets, **_given(vlans=vlans)}


def _addressed_link(nic: NicSpec) -> str:
    return nic.vlan_interface if nic.guest_vlan else _alias(nic)


def _alias(nic: NicSpec) -> str:
    return f"nic-{nic.name}"


def _routes(nic: NicSpec, metric: int) -> list[Json]:
    """A route without a gateway says that a router is on the link. One without a destination is the default."""
    return [{"destination": host, "metric": metric} for host in nic.off_link.values()] + [
        _given(destination=not route.is_default and route.to, gateway=route.via, metric=route.metric or metric)
        for route in nic.all_routes
    ]


def _seed_route(nic: NicSpec, route: Route, metric: int) -> Json:
    way = {"to": "default" if route.is_default else route.to, "via": route.via, "metric": route.metric or metric}
    return way | ({"on-link": True} if route.via in nic.off_link else {})


def _subnet(address: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_interface(address).network


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}
