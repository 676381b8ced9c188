"""A NAT network's definition, and how one differs from what is wanted. Pure functions."""

from __future__ import annotations

import ipaddress
import uuid
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from ..changes import Change, Kind, creation
from ..errors import KilnError
from ..marks import Mark
from .xml import Element, attribute, parse, put, read_mark, tag, write_mark

_FEW = 2
_ADDRESSES = "ip[@address]"
_MAX_RANGE = 65535  # libvirt's limit.
# What libvirt can change in a running network, by the section that virNetworkUpdate calls it.
_ENTRIES = {"DHCP range": "ip/dhcp/range", "reservation": "ip/dhcp/host", "DNS name": "dns/host"}


@dataclass(frozen=True)
class NetworkSpec:
    name: str
    cidr: str
    cidr6: str | None = None
    gateway: str | None = None
    dhcp: bool = True
    dhcp_range: Mapping[str, str] | None = None  # Its `start` and `end`.
    domain: str | None = None
    local_only: bool = True
    hosts: Sequence[Mapping[str, Any]] = ()  # Each with an `ip`, and a `name`, a `mac` or both.

    @property
    def router(self) -> str:
        return self.gateway or str(ipaddress.ip_network(self.cidr)[1])

    @property
    def router6(self) -> str | None:
        return str(ipaddress.ip_network(self.cidr6)[1]) if self.cidr6 else None

    @property
    def dns_domain(self) -> str:
        return self.domain or f"{self.name.lower().replace('_', '-')}.internal"


@dataclass(frozen=True)
class Network:
    name: str
    config: str
    live: str | None
    autostart: bool
    users: Sequence[str] = ()  # The domains that are attached to it,
    running_users: Sequence[str] = ()  # and those of them that run.

    @property
    def is_nat(self) -> bool:
        return attribute(parse(self.config), "forward", "mode") == "nat"

    def belongs_to(self, owner: str) -> bool:
        mark = read_mark(parse(self.config), owner)
        return mark is not None and mark.owner == owner


@dataclass(frozen=True)
class NetworkPlan:
    changes: list[Change]
    definition: Element
    restart: bool = False
    removals: Sequence[tuple[str, Element]] = ()  # Live updates, as the kind of entry and the entry.
    additions: Sequence[tuple[str, Element]] = ()


def compare_network(
    spec: NetworkSpec, networks: Mapping[str, Network], routes: Mapping[str, str], owner: str
) -> NetworkPlan:
    check_dhcp_range(spec)
    label = f"network {spec.name}"
    found = networks.get(spec.name)
    if found and not found.belongs_to(owner):
        raise KilnError(f"a network {spec.name} exists that is not this cluster's; choose another name")
    config = parse(found.config) if found else _skeleton(spec.name, owner)
    wanted = _written(config, spec)
    new_subnets = set(subnets(wanted)) - set(subnets(config) if found and found.live else ())
    _refuse_clashes(spec.name, new_subnets, attribute(config, "bridge", "name"), networks, routes)
    if found is None:
        return NetworkPlan([creation(label, spec.cidr)], wanted)
    live = parse(found.live) if found.live else None
    stored, after = _settings(config), _settings(wanted)
    running = stored if live is None else _settings(live)
    changes, restart = [], False
    for field, value in after.items():
        if stored[field] == value == running[field]:
            continue
        before = stored[field] if stored[field] != value else running[field]
        if field == "address" and found.users and stored[field] != value:
            advice = f"{', '.join(found.users[:5])} still use it; add a new network, and move them with replace"
            changes.append(Change(f"{label} {field}", before, value, Kind.REFUSED, advice=advice))
        elif found.running_users and running[field] != value:
            advice = "restarting a network cuts off its VMs, so it waits for a run that finds them all stopped"
            changes.append(Change(f"{label} {field}", before, value, Kind.RESTART, stored[field] == value, advice))
        else:
            changes.append(Change(f"{label} {field}", before, value))
            restart |= running[field] != value
    saved, needed = _entries(config), _entries(wanted)
    present = saved if live is None else _entries(live)
    # libvirt reloads its firewall for each reservation. Many that no guest asks for await a busy network's next start.
    spare = {key: entry for key, entry in _spare_reservations(spec).items() if key in needed and key not in present}
    too_many = found.running_users and len(spare.keys() - saved.keys()) > _FEW
    present = present | {key: entry for key, entry in spare.items() if key in saved or too_many}
    changes += [Change(f"{label} {key[0]}", key[1], "absent") for key in {**saved, **present} if key not in needed]
    changes += [creation(f"{label} {key[0]}", key[1]) for key in needed if key not in present or key not in saved]
    changes += [] if found.live else [Change(label, "inactive", "active")]
    changes += [] if found.autostart else [Change(f"{label} autostart", "false", "true")]
    removals = [(key[0], entry) for key, entry in present.items() if key not in needed]
    additions = [(key[0], entry) for key, entry in needed.items() if key not in present]
    # libvirt takes about as long over each reservation as over a restart, which an idle network can afford.
    restart |= not found.running_users and sum(kind == "reservation" for kind, _ in (*removals, *additions)) > _FEW
    return NetworkPlan(changes, wanted, restart, removals, additions)


def subnets(root: Element) -> list[str]:
    masks = ((ip.get("address"), ip.get("prefix") or ip.get("netmask") or "24") for ip in root.iterfind(_ADDRESSES))
    return [str(ipaddress.ip_interface(f"{address}/{mask}").network) for address, mask in masks]


def has_shape(config: Element, spec: NetworkSpec) -> bool:
    """Whether it is what the spec asks for, apart from its reservations and names."""
    wanted = _written(config, spec)
    ranges = [[key for key in _entries(root) if key[0] == "DHCP range"] for root in (config, wanted)]
    return _settings(config) == _settings(wanted) and ranges[0] == ranges[1]


def _skeleton(name: str, owner: str) -> Element:
    root = tag("network", tag("name", name), tag("uuid", str(uuid.uuid4())))
    write_mark(root, Mark(owner, root.findtext("uuid", "")))
    return root


def _written(config: Element, spec: NetworkSpec) -> Element:
    """The definition with the spec written into it. Its bridge, and whatever else the spec leaves open, stay."""
    root = deepcopy(config)
    network = ipaddress.ip_network(spec.cidr)
    hosts = [host for host in spec.hosts if host.get("mac") and ipaddress.ip_address(host["ip"]) in network]
    dhcp = tag("dhcp", _dynamic_range(spec), *map(_reservation, hosts)) if spec.dhcp else None
    ipv6 = tag("ip", family="ipv6", address=spec.router6, prefix=spec.cidr6.partition("/")[2]) if spec.cidr6 else None
    put(root, "ip", tag("ip", dhcp, address=spec.router, prefix=network.prefixlen), ipv6)
    put(root, "forward", tag("forward", tag("nat", ipv6="yes") if spec.cidr6 else None, mode="nat"))
    put(root, "domain", tag("domain", name=spec.dns_domain, localOnly="yes" if spec.local_only else "no"))
    others = [entry for entry in root.iterfind("dns/*") if entry.tag != "host"]
    put(
        root, "dns", tag("dns", *others, *(_dns_host(host, spec.dns_domain) for host in spec.hosts if host.get("name")))
    )
    return root


def check_dhcp_range(spec: NetworkSpec) -> None:
    if spec.dhcp_range is None:
        return
    if not spec.dhcp:
        raise KilnError("dhcp_range has no effect while dhcp is false; remove one of them")
    network = ipaddress.ip_network(spec.cidr)
    try:
        start, end = (int(ipaddress.ip_address(spec.dhcp_range[key])) for key in ("start", "end"))
    except (KeyError, ValueError):
        raise KilnError(f"dhcp_range needs a start and an end; give two addresses in {network}") from None
    if not int(network[0]) < start <= end < int(network[-1]) or end - start >= _MAX_RANGE:
        limit = f", over at most {_MAX_RANGE} addresses" if network.num_addresses > _MAX_RANGE else ""
        raise KilnError(f"dhcp_range must count up within {network[1]} to {network[-2]}{limit}; correct it")


def _dynamic_range(spec: NetworkSpec) -> Element:
    """By default the half of the subnet that the gateway is not in, which leaves the other for static addresses."""
    if spec.dhcp_range:
        return tag("range", start=spec.dhcp_range["start"], end=spec.dhcp_range["end"])
    network = ipaddress.IPv4Network(spec.cidr)
    middle = network.num_addresses // 2
    first, last = (middle, 2 * middle - 2) if ipaddress.IPv4Address(spec.router) < network[middle] else (1, middle - 1)
    return tag("range", start=network[max(first, last - _MAX_RANGE + 1)], end=network[last])


def _spare_reservations(spec: NetworkSpec) -> dict[tuple[str, str], Element]:
    """Of guests that set their own address, where DHCP would give it to no other."""
    start, end = (int(ipaddress.ip_address(_dynamic_range(spec).get(key, ""))) for key in ("start", "end"))
    hosts = (host for host in spec.hosts if host.get("static") and host.get("mac"))
    spare = (_reservation(host) for host in hosts if not start <= int(ipaddress.ip_address(host["ip"])) <= end)
    return _entries(tag("network", tag("ip", tag("dhcp", *spare))))


def _reservation(host: Mapping[str, Any]) -> Element:
    name = (host.get("name") or "").partition(".")[0]
    return tag("host", mac=host["mac"].lower(), name=name if name[:1].isalpha() else None, ip=host["ip"])


def _dns_host(host: Mapping[str, Any], domain: str) -> Element:
    short, dot, _ = host["name"].partition(".")
    names = [*([host["name"]] if dot else []), f"{short}.{domain}", short]
    return tag("host", *(tag("hostname", name) for name in dict.fromkeys(names)), ip=host["ip"])


def _settings(root: Element) -> dict[str, str]:
    addresses = [
        f"{ip.get('address')}/{subnet.partition('/')[2]}"
        for ip, subnet in zip(root.iterfind(_ADDRESSES), subnets(root))
    ]
    return {
        "address": ", ".join(address for address in addresses if ":" not in address),
        "IPv6 address": ", ".join(address for address in addresses if ":" in address) or "none",
        "forwarding": attribute(root, "forward", "mode", "none"),
        "domain": attribute(root, "domain", "name", "none"),
        "local only": attribute(root, "domain", "localOnly", "no"),
    }


def _entries(root: Element) -> dict[tuple[str, str], Element]:
    def text(entry: Element) -> str:
        values = (entry.get(key) for key in ("start", "end", "ip", "mac", "name"))
        return " ".join(filter(None, (*values, *(name.text for name in entry.iterfind("hostname")))))

    return {(kind, text(entry)): entry for kind, path in _ENTRIES.items() for entry in root.iterfind(path)}


def _refuse_clashes(
    name: str, wanted: set[str], bridge: str, networks: Mapping[str, Network], routes: Mapping[str, str]
) -> None:
    taken = {route: f"the host's route on {device}" for route, device in routes.items() if device != bridge}
    for other in networks.values():
        if other.name != name and (other.live or other.autostart):
            taken.update(dict.fromkeys(subnets(parse(other.live or other.config)), f"the network {other.name}"))
    for subnet in map(ipaddress.ip_network, sorted(wanted)):
        for route, user in taken.items():
            if subnet.version == ipaddress.ip_network(route).version and subnet.overlaps(ipaddress.ip_network(route)):
                raise KilnError(f"{subnet} clashes with {route}, {user}; choose a subnet that the host does not use")
