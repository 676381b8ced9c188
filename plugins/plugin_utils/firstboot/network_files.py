"""The NICs' configuration as files: systemd-networkd's for Flatcar, and NetworkManager's for Fedora CoreOS."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple

from ..inventory.specs import NicSpec, family_of
from .metrics import with_metrics

Pairs = Sequence[tuple[str, object]]
Section = tuple[str, Pairs]


def network_files(
    nics: Sequence[NicSpec], *, leave_dhcp: bool, complete: bool = False
) -> Iterator[tuple[str, int, str]]:
    """Each file's path, mode and text.

    With `leave_dhcp`, a NIC with nothing but DHCP gets none, even for a metric. With `complete`, every NIC has files.
    """
    if any(nic.ip == "dhcp" for nic in nics):
        # By default a lease belongs to the machine id, which a new root disk may change.
        yield "/etc/systemd/networkd.conf.d/kiln.conf", 0o644, _ini(("DHCPv4", [("DUIDType", "link-layer")]))
    for nic, metric in with_metrics(nics):
        if complete or not is_plain_dhcp(nic) or (metric and not leave_dhcp):
            yield from _files_of(nic, metric)


def is_plain_dhcp(nic: NicSpec) -> bool:
    """What both systems do with a NIC that has no file."""
    more = (nic.dns, nic.dns_search, nic.guest_mtu, nic.guest_vlan, nic.extra_ips, nic.routes)
    return (nic.ip, nic.ip6) == ("dhcp", "none") and not any(more)


def _files_of(nic: NicSpec, metric: int | None) -> Iterator[tuple[str, int, str]]:
    stem = f"/etc/systemd/network/10-kiln-{nic.name}"
    link: list[Section] = [
        ("Match", [("MACAddress", nic.mac), ("Type", "!vlan")]),
        ("Link", [("MTUBytes", nic.guest_mtu)]),
    ]
    if nic.guest_vlan:
        vlan = nic.vlan_interface
        device: Section = ("NetDev", [("Name", vlan), ("Kind", "vlan")])
        yield f"{stem}.network", 0o644, _ini(*link, ("Network", [("VLAN", vlan), ("LinkLocalAddressing", "no")]))
        yield f"{stem}.netdev", 0o644, _ini(device, ("VLAN", [("Id", nic.guest_vlan)]))
        yield f"{stem}.vlan.network", 0o644, _ini(("Match", [("Name", vlan)]), *_networkd(nic, metric))
    else:
        yield f"{stem}.network", 0o644, _ini(*link, *_networkd(nic, metric))
    yield f"/etc/NetworkManager/system-connections/kiln-{nic.name}.nmconnection", 0o600, _keyfile(nic, metric)


def _networkd(nic: NicSpec, metric: int | None) -> Iterator[Section]:
    dhcp = {(True, True): "yes", (True, False): "ipv4", (False, True): "ipv6", (False, False): "no"}
    network: Pairs = [
        ("DHCP", dhcp[nic.ip == "dhcp", nic.ip6 == "dhcp"]),
        ("IPv6AcceptRA", "yes" if nic.is_dynamic(6) else "no"),
        *(("Address", address) for address in nic.all_static),
        *(("DNS", server) for server in nic.dns),
        ("Domains", " ".join(nic.dns_search)),
    ]
    yield "Network", network
    if nic.is_dynamic(4):
        # Flatcar's own file, which this one replaces, takes the MTU and the domains from a lease.
        yield "DHCPv4", [("RouteMetric", metric), ("UseMTU", not nic.mtu), ("UseDomains", not nic.dns_search)]
    if nic.is_dynamic(6):
        yield "IPv6AcceptRA", [("RouteMetric", metric)]
    for route in nic.all_routes:
        way: Pairs = [("Gateway", route.via), ("GatewayOnLink", route.via in nic.off_link)]
        yield "Route", [("Destination", route.to), *way, ("Metric", route.metric or metric)]


def _keyfile(nic: NicSpec, metric: int | None) -> str:
    def settings(family: int) -> Pairs:
        addresses = [address for address in nic.all_static if family_of(address) == family]
        if not addresses and not nic.is_dynamic(family):
            return [("method", "disabled")]
        own = [route for route in nic.all_routes if family_of(route.via) == family]
        gateway = next((route for route in own if route.is_default and not route.metric), None)
        routes = [host for host in nic.off_link.values() if family_of(host) == family] + [
            ",".join(str(part) for part in astuple(route) if part) for route in own if route != gateway
        ]
        return [
            ("method", "auto" if nic.is_dynamic(family) else "manual"),
            *((f"address{number}", address) for number, address in enumerate(addresses, 1)),
            ("gateway", gateway and gateway.via),
            *((f"route{number}", route) for number, route in enumerate(routes, 1)),
            ("route-metric", metric),
            ("dns", ";".join(server for server in nic.dns if family_of(server) == family)),
            ("dns-search", ";".join(nic.dns_search)),
        ]

    return _ini(
        ("connection", [("id", f"kiln-{nic.name}"), ("type", "vlan" if nic.guest_vlan else "ethernet")]),
        ("ethernet", [("mac-address", nic.mac), ("mtu", nic.guest_mtu)]),
        ("vlan", [("id", nic.guest_vlan)]),
        ("ipv4", settings(4)),
        ("ipv6", settings(6)),
    )


def _ini(*sections: Section) -> str:
    """Written by hand because sections and keys repeat, which configparser cannot do."""
    bodies = [
        (name, "".join(f"{key}={'yes' if value is True else value}\n" for key, value in pairs if value))
        for name, pairs in sections
    ]
    return "\n".join(f"[{name}]\n{body}" for name, body in bodies if body)
