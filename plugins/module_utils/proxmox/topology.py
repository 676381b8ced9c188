"""Which of a node's interfaces rest on which, and the rules that Proxmox holds them to after every edit. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

Interfaces = Mapping[str, Mapping[str, Any]]

_DEFAULT_MTU = 1500


def faults(interfaces: Interfaces) -> set[str]:
    """Each says what is wrong, and how to fix it."""
    found: set[str] = set()
    bridges: dict[str, str] = {}
    for name, entry in sorted(interfaces.items()):
        if entry.get("type") == "vlan":
            found.update(_rests_on(interfaces, name, _parent(name) or entry.get("vlan-raw-device")))
        for port in entry.get("bridge_ports", "").split():
            found.update(_rests_on(interfaces, name, port))
            if bridges.setdefault(port, name) != name:
                found.add(f"{port} would be a port of both {bridges[port]} and {name}; choose another, or a VLAN")
            if any(interfaces.get(port, {}).get(key) for key in ("cidr", "cidr6")):
                found.add(f"{port} has an address, so it cannot be a port; give the address to {name}")
    return found


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


def _rests_on(interfaces: Interfaces, name: str, lower: str | None) -> Iterator[str]:
    if lower is None:
        yield f"the VLAN {name} needs a parent; give one"
        return
    # A port such as eno2.20 need not be declared, and then has its parent's MTU.
    listed = lower if lower in interfaces else _parent(lower) or lower
    if listed not in interfaces:
        yield (
            f"{name} needs {listed}, which Proxmox does not list for the token; correct the name, or add it to "
            "/etc/network/interfaces itself. A bridge shows only with SDN.Use"
        )
        return
    mtu, below = int(interfaces[name].get("mtu") or 0), interfaces[listed]
    limit = int(below.get("mtu") or (mtu if below.get("type") == "bond" else _DEFAULT_MTU))
    if mtu > limit:
        yield (
            f"the MTU of {name}, {mtu}, exceeds that of {listed}, {limit}; lower it, or raise the other: with its own "
            "mtu if it is declared, else under the node's System > Network"
        )
