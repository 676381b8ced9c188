"""A node's NICs, in Talos's terms. Each is matched by its MAC, and known to patches as `nic-NAME`."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator, Sequence
from typing import Any

from ...inventory.specs import NicSpec

Json = dict[str, Any]

_FIRST_METRIC = 1024  # Talos's default. Later NICs get higher ones, so the first gateway wins.


def document(kind: str, **fields: Any) -> Json:
    return {"apiVersion": "v1alpha1", "kind": kind, **_given(**fields)}


def network_documents(nics: Sequence[NicSpec], vip: str | None) -> Iterator[Json]:
    for index, nic in enumerate(nics):
        name, metric = _alias(nic), _FIRST_METRIC + index
        yield document("LinkAliasConfig", name=name, selector={"match": f'mac(link.permanent_addr) == "{nic.mac}"'})
        # Being up is all that IPv6 autoconfiguration needs.
        yield document(
            "LinkConfig",
            name=name,
            up=True,
            mtu=nic.mtu,
            addresses=[{"address": address} for address in nic.static],
            routes=[{"gateway": gateway, "metric": metric} for gateway in _gateways(nic)],
        )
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
        link = next((nic for nic in nics if any(address in _subnet(own) for own in nic.static)), nics[0])
        yield document("Layer2VIPConfig", name=vip, link=_alias(link))


def node_subnets(nics: Sequence[NicSpec]) -> list[str]:
    """Where the kubelet and etcd take their addresses: the first NIC that has a static one."""
    return next(([str(_subnet(address)) for address in nic.static] for nic in nics if nic.static), [])


def seed_network(nics: Sequence[NicSpec]) -> Json:
    """The seed's network-config, in the part of cloud-init's version 2 that Talos reads."""
    ethernets = {
        _alias(nic): _given(
            match={"macaddress": nic.mac},
            dhcp4=nic.ip == "dhcp",
            dhcp6=nic.ip6 == "dhcp",
            mtu=nic.mtu,
            addresses=list(nic.static),
            routes=[{"to": "default", "via": gateway, "metric": _FIRST_METRIC + index} for gateway in _gateways(nic)],
            nameservers=_given(addresses=list(nic.dns)),
        )
        for index, nic in enumerate(nics)
    }
    return {"version": 2, "ethernets": ethernets}


def _alias(nic: NicSpec) -> str:
    return f"nic-{nic.name}"


def _gateways(nic: NicSpec) -> list[str]:
    """DHCP and router advertisements bring their own routes."""
    return [gateway for ip, gateway in ((nic.ip, nic.gateway), (nic.ip6, nic.gateway6)) if gateway and ip in nic.static]


def _subnet(address: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_interface(address).network


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}
