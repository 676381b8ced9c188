"""The NICs' configuration as files: systemd-networkd's for Flatcar, and NetworkManager's for Fedora CoreOS."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..inventory.specs import NicSpec

Pairs = Sequence[tuple[str, object]]


def network_files(nics: Sequence[NicSpec]) -> Iterator[tuple[str, int, str]]:
    """Each file's path, mode and text."""
    if any(nic.ip == "dhcp" for nic in nics):
        # By default a lease belongs to the machine id, which a new root disk may change.
        yield "/etc/systemd/networkd.conf.d/kiln.conf", 0o644, _ini(DHCPv4=[("DUIDType", "link-layer")])
    for nic in nics:
        yield from _files_of(nic)


def _files_of(nic: NicSpec) -> Iterator[tuple[str, int, str]]:
    """Both systems use DHCP on a NIC that has no file."""
    if (nic.ip, nic.ip6) == ("dhcp", "none") and not (nic.dns or nic.dns_search or nic.guest_mtu or nic.guest_vlan):
        return
    stem = f"/etc/systemd/network/10-kiln-{nic.name}"
    link: dict[str, Pairs] = {
        "Match": [("MACAddress", nic.mac), ("Type", "!vlan")],
        "Link": [("MTUBytes", nic.guest_mtu)],
    }
    if nic.guest_vlan:
        vlan = nic.vlan_interface
        yield f"{stem}.network", 0o644, _ini(**link, Network=[("VLAN", vlan), ("LinkLocalAddressing", "no")])
        yield f"{stem}.netdev", 0o644, _ini(NetDev=[("Name", vlan), ("Kind", "vlan")], VLAN=[("Id", nic.guest_vlan)])
        yield f"{stem}.vlan.network", 0o644, _ini(Match=[("Name", vlan)], Network=_networkd(nic))
    else:
        yield f"{stem}.network", 0o644, _ini(**link, Network=_networkd(nic))
    yield f"/etc/NetworkManager/system-connections/kiln-{nic.name}.nmconnection", 0o600, _keyfile(nic)


def _networkd(nic: NicSpec) -> Pairs:
    dhcp = {(True, True): "yes", (True, False): "ipv4", (False, True): "ipv6", (False, False): "no"}
    gateways = [gateway for ip, gateway in ((nic.ip, nic.gateway), (nic.ip6, nic.gateway6)) if ip in nic.static]
    return [
        ("DHCP", dhcp[nic.ip == "dhcp", nic.ip6 == "dhcp"]),
        ("IPv6AcceptRA", "yes" if nic.ip6 in ("auto", "dhcp") else "no"),
        *(("Address", address) for address in nic.static),
        *(("Gateway", gateway) for gateway in gateways),
        *(("DNS", server) for server in nic.dns),
        ("Domains", " ".join(nic.dns_search)),
    ]


def _keyfile(nic: NicSpec) -> str:
    def family(address: str, gateway: str | None, six: bool) -> Pairs:
        if address == "none":
            return [("method", "disabled")]
        static = address in nic.static
        return [
            ("method", "manual" if static else "auto"),
            ("address1", ",".join(filter(None, (address, gateway))) if static else None),
            ("dns", ";".join(server for server in nic.dns if (":" in server) == six)),
            ("dns-search", ";".join(nic.dns_search)),
        ]

    return _ini(
        connection=[("id", f"kiln-{nic.name}"), ("type", "vlan" if nic.guest_vlan else "ethernet")],
        ethernet=[("mac-address", nic.mac), ("mtu", nic.guest_mtu)],
        vlan=[("id", nic.guest_vlan)],
        ipv4=family(nic.ip, nic.gateway, False),
        ipv6=family(nic.ip6, nic.gateway6, True),
    )


def _ini(**sections: Pairs) -> str:
    """Written by hand because keys repeat, which configparser cannot do."""
    bodies = {name: "".join(f"{key}={value}\n" for key, value in pairs if value) for name, pairs in sections.items()}
    return "\n".join(f"[{name}]\n{body}" for name, body in bodies.items() if body)
