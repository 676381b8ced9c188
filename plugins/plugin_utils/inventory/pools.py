"""Expand node pools into hosts. A node's name, address and VMID follow from its number alone."""

from __future__ import annotations

import difflib
import ipaddress
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils.errors import KilnError

MAX_COUNT = 1000
_NUMBERS = range(1_000_000)
_VMIDS = range(100, 1_000_000_000)
_RANGE_KEYS = ("count", "name", "first_number", "first_ip", "first_id", "vars")
_POOL_KEYS = (*_RANGE_KEYS, "groups", "hypervisors", "ip_variable")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Member:
    name: str
    origin: str
    """The pool, and the hypervisor if the pool counts per hypervisor, as messages name them."""
    address: str | None
    vm_id: int | None
    variables: Mapping[str, Any]


@dataclass(frozen=True)
class NodePool:
    group: str
    parents: Sequence[str]
    variables: Mapping[str, Any]
    members: Sequence[Member]


def expand_pools(settings: object) -> list[NodePool]:
    """All pools with their members, or one error that lists what is wrong with each."""
    pools, problems = [], []
    for name, pool_settings in _mapping(settings, "pools").items():
        try:
            pools.append(_expand_pool(str(name), pool_settings))
        except KilnError as error:
            problems.append(str(error))
    problems += _overlaps([member for pool in pools for member in pool.members])
    if problems:
        raise KilnError("\n".join(problems))
    return pools


def _expand_pool(name: str, given: object) -> NodePool:
    origin = f"pool {name}"
    settings = _mapping(given, origin, _POOL_KEYS)
    group = name.replace("-", "_")
    parents = _names(settings.get("groups"), f"{origin}: groups")
    for word in (group, *parents, str(settings.get("ip_variable", "vm_ip"))):
        if not _IDENTIFIER.fullmatch(word):
            raise KilnError(f"{origin}: {word!r} cannot name a group or variable. Use letters, digits and _.")
    variables = dict(_mapping(settings.get("vars"), f"{origin}: vars"))
    shared = {key: value for key, value in settings.items() if key != "vars"}
    hypervisors = settings.get("hypervisors")
    members: list[Member] = []
    if isinstance(hypervisors, Mapping):
        for hypervisor, own in hypervisors.items():
            where = f"{origin} on {hypervisor}"
            members += _members(name, str(hypervisor), {**shared, **_mapping(own, where, _RANGE_KEYS)}, where)
    else:
        members += _members(name, None, shared, origin)
        if spread := _names(hypervisors, f"{origin}: hypervisors"):
            variables["vm_hypervisor"] = spread[0] if len(spread) == 1 else spread
    return NodePool(group, [parent for parent in parents if parent != group], variables, members)


def _members(pool: str, hypervisor: str | None, settings: Mapping[str, Any], origin: str) -> Iterator[Member]:
    count = _number(settings.get("count"), range(MAX_COUNT + 1), f"{origin}: count")
    pattern = str(settings.get("name") or ("{pool}-{hypervisor}-{n}" if hypervisor else "{pool}-{n}")).strip()
    own_variables = _mapping(settings.get("vars"), f"{origin}: vars")
    first = settings.get("first_number")
    first = 1 if first is None else _number(first, _NUMBERS, f"{origin}: first_number")
    for offset, number in enumerate(range(first, first + count)):
        variables = {**own_variables, "pool_name": pool, "pool_number": number}
        address = vm_id = None
        if hypervisor:
            variables["vm_hypervisor"] = hypervisor
        if settings.get("first_ip") is not None:
            address = _address(str(settings["first_ip"]).strip(), offset, number, origin)
            variables[settings.get("ip_variable", "vm_ip")] = address
        if settings.get("first_id") is not None:
            vm_id = variables["vm_id"] = _number(settings["first_id"], _VMIDS, f"{origin}: first_id") + offset
        name = _host_name(pattern, pool, hypervisor, number, origin)
        yield Member(name, origin, address and address.partition("/")[0], vm_id, variables)


def _host_name(pattern: str, pool: str, hypervisor: str | None, number: int, origin: str) -> str:
    fields = {"pool": pool.replace("_", "-")}
    if hypervisor:
        fields["hypervisor"] = hypervisor.partition(".")[0].replace("_", "-")
    try:
        name, next_name = (pattern.format(n=n, **fields) for n in (number, number + 1))
    except (LookupError, ValueError, AttributeError, TypeError):
        name = next_name = ""
    if name == next_name:
        optional = " and ".join(f"{{{field}}}" for field in fields)
        raise KilnError(f"{origin}: name {pattern!r} must hold {{n}} (or {{n:02}}), and may hold {optional}.")
    return name


def _address(first: str, offset: int, number: int, origin: str) -> str:
    try:
        interface = ipaddress.ip_interface(first)
        address = interface.ip + offset
    except ValueError:
        raise KilnError(f"{origin}: first_ip {first!r} is not an address such as 10.0.0.21 or 10.0.0.21/24.") from None
    if "/" not in first:
        return str(address)
    network = interface.network
    if address not in network or (address.version == 4 and address == network.broadcast_address):
        raise KilnError(f"{origin}: node {number} does not fit in {network}. Lower first_ip or count.")
    return f"{address}/{network.prefixlen}"


def _overlaps(members: Sequence[Member]) -> list[str]:
    """One line for each pair of ranges that share a name, an address or a VMID."""
    owners: dict[tuple[str, object], str] = {}
    problems: dict[tuple[str, str, str], str] = {}
    for member in members:
        for key, value in (("name", member.name), ("first_ip", member.address), ("first_id", member.vm_id)):
            owner = owners.setdefault((key, value), member.origin)
            if value is not None and owner != member.origin:
                problem = f"{member.origin} overlaps {owner} at {value}. Give one of them another {key}."
                problems.setdefault((key, owner, member.origin), problem)
    return list(problems.values())


def _mapping(value: object, where: str, keys: Sequence[str] | None = None) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise KilnError(f"{where} must be a map, not {value!r}.")
    for key in value:
        if keys and key not in keys:
            likely = difflib.get_close_matches(str(key), keys, n=1)
            advice = f"Did you mean {likely[0]}?" if likely else f"Use {', '.join(keys)}; variables go under vars."
            raise KilnError(f"{where}: unknown key {key}. {advice}")
    return value


def _names(value: object, where: str) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value or []
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise KilnError(f"{where} must be a name or a list of names, not {value!r}.")
    return [item.strip() for item in items if item.strip()]


def _number(value: object, allowed: range, where: str) -> int:
    text = str(value).strip()
    if not text.isdecimal() or int(text) not in allowed:
        given = "is missing" if value is None else f"is {value!r}"
        raise KilnError(f"{where} {given}. Give a whole number from {allowed[0]} to {allowed[-1]}.")
    return int(text)
