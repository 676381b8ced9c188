"""What the user's patches say of the node's own NICs, in Talos's older and newer terms."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

from ...inventory.specs import NicSpec
from .network import Json
from .patches import DIRECTIVE, Patches, maps, title

INTERFACES = "machine.network.interfaces"


@dataclass(frozen=True)
class Link:
    """One entry or document."""

    place: str  # For messages.
    nics: tuple[NicSpec, ...]  # Those that it may mean.
    addresses: tuple[str, ...] = ()
    dhcp: bool | None = None
    gateways: tuple[tuple[str, object], ...] = ()  # Of default routes, each with its metric.
    vip: str | None = None

    @property
    def is_static(self) -> bool:
        """Whether it says that IPv4 does not come from DHCP."""
        return self.dhcp is False or (not self.dhcp and any(":" not in address for address in self.addresses))


def links(patches: Patches, nics: Sequence[NicSpec]) -> Iterator[Link]:
    for entry in maps(patches.entries(INTERFACES)):
        selector, name, vip = entry.get("deviceSelector"), str(entry.get("interface")), entry.get("vip")
        addresses = entry.get("addresses")
        yield Link(
            INTERFACES,
            _selected(selector, nics) if isinstance(selector, dict) else named(name, nics),
            tuple(map(str, filter(None, [*(addresses if isinstance(addresses, list) else ()), entry.get("cidr")]))),
            False if entry.get("ignore") else entry.get("dhcp"),
            _gateways(entry, "network"),
            str(vip.get("ip")) if isinstance(vip, dict) else None,
        )
    for document in patches.documents:
        meant = named(str(document.get("name")), nics)
        if DIRECTIVE in document:
            continue
        if document.get("kind") in ("LinkConfig", "VLANConfig", "BondConfig", "BridgeConfig"):
            listed = tuple(str(entry.get("address")) for entry in maps(document.get("addresses")))
            yield Link(title(document), meant, listed, gateways=_gateways(document, "destination"))
        elif document.get("kind") == "DHCPv4Config":
            yield Link(title(document), meant, dhcp=True)


def named(name: str, nics: Sequence[NicSpec]) -> tuple[NicSpec, ...]:
    """The nocloud images number their links in order. Of any other name from the kernel, only a sole NIC is certain."""
    if len(nics) == 1 and re.fullmatch(r"en[ops]\d\w*", name):
        return tuple(nics)
    return tuple(
        nic
        for index, nic in enumerate(nics)
        if name in (f"nic-{nic.name}", f"eth{index}", f"enx{(nic.mac or '').replace(':', '')}", nic.vlan_interface)
    )


def _selected(selector: Json, nics: Sequence[NicSpec]) -> tuple[NicSpec, ...]:
    mac = str(selector.get("hardwareAddr") or selector.get("permanentAddr") or "*").lower()
    return tuple(nic for nic in nics if fnmatch(nic.mac or "", mac) and selector.get("physical", True))


def _gateways(link: Json, destination: str) -> tuple[tuple[str, object], ...]:
    return tuple(
        (str(route["gateway"]), route.get("metric"))
        for route in maps(link.get("routes"))
        if route.get("gateway") and route.get(destination) in (None, "", "0.0.0.0/0", "::/0")
    )
