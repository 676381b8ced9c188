"""A node's NICs as cloud-init's network-config, version 2."""

from __future__ import annotations

import re
from typing import Any

from ...module_utils.serialise import dump_yaml, without_none
from ..inventory.specs import NicSpec, NodeSpec
from .metrics import with_metrics

_UBUNTU = re.compile("ubuntu|cloudimg", re.IGNORECASE)


def network_config(node: NodeSpec) -> str:
    # Only netplan finds a VLAN's link without its real name, so elsewhere the link is renamed. On Ubuntu, which always
    # has netplan, that would fail: its initramfs may have brought the link up.
    rename = not _UBUNTU.search(node.image.name or node.image.written)
    ethernets: dict[str, Any] = {}
    vlans: dict[str, Any] = {}
    for nic, metric in with_metrics(node.nics):
        match = {"match": {"macaddress": nic.mac}}
        if nic.guest_vlan:
            trunk = nic.vlan_interface.replace(f"vlan{nic.guest_vlan}", "trunk")
            ethernets[trunk] = {**match, **({"set-name": trunk} if rename else {}), "dhcp4": False, "accept-ra": False}
            vlans[nic.vlan_interface] = {"id": nic.guest_vlan, "link": trunk, **_addressing(nic, metric)}
        else:
            ethernets[nic.name] = {**match, **_addressing(nic, metric)}
    return dump_yaml({"version": 2, "ethernets": ethernets, **({"vlans": vlans} if vlans else {})})


def _addressing(nic: NicSpec, metric: int | None) -> dict[str, Any]:
    nameservers = {key: list(names) for key, names in (("addresses", nic.dns), ("search", nic.dns_search)) if names}
    optional = {
        # By default a lease belongs to the machine id, which a new root disk may change.
        "dhcp-identifier": nic.ip == "dhcp" and "mac",
        "dhcp4-overrides": nic.ip == "dhcp" and metric and {"route-metric": metric},
        "dhcp6": nic.ip6 == "dhcp",
        "dhcp6-overrides": nic.ip6 == "dhcp" and metric and {"route-metric": metric},
        "addresses": list(nic.all_static),
        "routes": without_none(_routes(nic, metric)),
        "nameservers": nameservers,
        "mtu": nic.guest_mtu,
    }
    # Left unsaid, router advertisements would be accepted, and every boot would wait for one.
    always = {"dhcp4": nic.ip == "dhcp", "accept-ra": nic.ip6 in ("auto", "dhcp")}
    return {**always, **{key: value for key, value in optional.items() if value}}


def _routes(nic: NicSpec, metric: int | None) -> list[dict[str, Any]]:
    off_link = nic.off_link
    # Only netplan is told of `on-link`. The other renderers need a route to the router, and a `via` in every route.
    to_routers = [
        {"to": host, "via": "::" if ":" in router else "0.0.0.0", "scope": "link"} for router, host in off_link.items()
    ]
    return to_routers + [
        {"to": route.to, "via": route.via, "metric": route.metric or metric, "on-link": route.via in off_link or None}
        for route in nic.all_routes
    ]
