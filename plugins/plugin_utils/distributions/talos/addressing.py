"""A running node's addresses and routes, wherever it has them from, as entries of `vm_nics`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ...inventory.specs import EVERYWHERE, family_of
from .network import Json
from .node import NodeApi

_DYNAMIC = "operator"  # The layer of what DHCP gives, and of a VIP.
_USUAL_METRICS = range(1024, 1040)


def link_with(address: str, addresses: Sequence[Json]) -> str:
    return next((str(each["linkName"]) for each in addresses if each["address"].partition("/")[0] == address), "")


def macs_of(node: NodeApi) -> set[str]:
    return {link[key] for link in node.specs("links") for key in ("hardwareAddr", "permanentAddr") if link.get(key)}


def nics_of(node: NodeApi, macs: Sequence[str], vips: Collection[str]) -> dict[str, Json]:
    """By MAC. A bond, a bridge or a VLAN counts for the NIC whose MAC it has, if that has no address itself."""
    links, addresses, routes = (node.specs(resource) for resource in ("links", "addressspecs", "routespecs"))
    addresses = [a for a in addresses if a["scope"] == "global" and a["address"].partition("/")[0] not in vips]
    nics = {}
    for mac in macs:
        own = sorted((link for link in links if link.get("hardwareAddr") == mac), key=lambda link: link.get("kind", ""))
        names = next((_names(link) for link in own if any(a["linkName"] in _names(link) for a in addresses)), set())
        nics[mac] = _nic(
            sorted(
                (each for each in addresses if each["linkName"] in names),
                key=lambda each: each["address"].partition("/")[0] != node.address,
            ),
            [each for each in routes if each.get("outLinkName") in names and each["layer"] != _DYNAMIC],
        )
    # Those of the machine config stay in the patches.
    for resolver in node.specs("resolverspecs"):
        if macs and resolver["layer"] in ("platform", "cmdline"):
            given = {"dns": resolver.get("dnsServers"), "dns_search": resolver.get("searchDomains")}
            nics[macs[0]] |= {option: value for option, value in given.items() if value}
    return nics


def _nic(addresses: Sequence[Json], routes: Sequence[Json]) -> Json:
    nic: dict[str, Any] = {"ip": "none", "extra_ips": [], "routes": []}
    for family, ip, gateway in ((4, "ip", "gateway"), (6, "ip6", "gateway6")):
        own = [each for each in addresses if family_of(each["address"]) == family]
        static = [each["address"] for each in own if each["layer"] != _DYNAMIC]
        if own:
            nic[ip] = "dhcp" if own[0]["layer"] == _DYNAMIC else static.pop(0)
        nic["extra_ips"] += static
        for route in (each for each in routes if each.get("gateway") and family_of(each["gateway"]) == family):
            to, metric = route.get("dst") or EVERYWHERE[family], route.get("priority", 0)
            if to == EVERYWHERE[family] and "/" in nic.get(ip, "") and gateway not in nic:
                nic[gateway] = route["gateway"]
            else:
                given = {"metric": metric} if metric and metric not in _USUAL_METRICS else {}
                nic["routes"].append({"to": to, "via": route["gateway"], **given})
    return {option: value for option, value in nic.items() if value}


def _names(link: Json) -> set[str]:
    return set(filter(None, [link["id"], link.get("alias"), *link.get("altNames", ())]))
