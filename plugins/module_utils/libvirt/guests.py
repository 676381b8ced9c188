"""What running guests show: their addresses and their consoles."""

from __future__ import annotations

import ipaddress
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .connection import find, libvirt
from .consoles import Consoles
from .host import read_neighbours
from .xml import parse


def read_guests(
    connection: Any, uri: str, wanted: Sequence[Mapping[str, Any]], *, wait: int, console: bool
) -> dict[str, Any]:
    """Wait, for all the guests at once, until each has an address: on its `mac`, if one is given."""
    domains = {item["name"]: find(connection.lookupByName, item["name"]) for item in wanted}
    waiting = {item["name"]: (item["mac"] or "").lower() for item in wanted if domains[item["name"]]}
    guests: dict[str, Any] = {name: {"addresses": {}} for name in waiting}
    deadline = time.monotonic() + wait
    while waiting:
        neighbours = read_neighbours(uri)
        for name, mac in list(waiting.items()):
            addresses = guests[name]["addresses"] = read_addresses(domains[name], mac)
            if mac not in addresses and mac in neighbours:
                addresses[mac] = [neighbours[mac]]
            if (mac in addresses if mac else addresses) or not domains[name].isActive():
                del waiting[name]
        if not waiting or time.monotonic() >= deadline:
            break
        time.sleep(1)
    consoles = Consoles(connection)
    for name in guests if console else ():
        guests[name]["console"] = consoles.tail(parse(domains[name].XMLDesc()))
    return guests


def read_addresses(domain: Any, mac: str = "") -> dict[str, list[str]]:
    """By MAC, each from the first source that knows it. Leases exist only on libvirt's own networks."""
    found: dict[str, list[str]] = {}
    for source in ("LEASE", "AGENT", "ARP"):
        with suppress(libvirt.libvirtError):
            for interface in domain.interfaceAddresses(
                getattr(libvirt, f"VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_{source}")
            ).values():
                seen = (ipaddress.ip_address(entry["addr"]) for entry in interface["addrs"] or ())
                if usable := [str(ip) for ip in seen if not ip.is_link_local and not ip.is_loopback]:
                    found.setdefault(
                        interface["hwaddr"], _newest_first(domain, usable) if source == "LEASE" else usable
                    )
        if mac in found:
            break
    return found


def _newest_first(domain: Any, leased: list[str]) -> list[str]:
    """A MAC may still hold the lease of an earlier guest."""
    if len(leased) == 1:
        return leased
    networks = domain.connect().listAllNetworks(libvirt.VIR_CONNECT_LIST_NETWORKS_ACTIVE)
    expiry = {lease["ipaddr"]: lease["expirytime"] for network in networks for lease in network.DHCPLeases()}
    return sorted(leased, key=lambda address: -expiry.get(address, 0))
