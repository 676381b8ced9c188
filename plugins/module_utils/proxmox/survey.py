"""All that a plan needs to know of one node, in as few requests as will do."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any

from . import names
from .api import ProxmoxError
from .bridges import interfaces_in_use, read_network
from .directory import Directory, in_parallel
from .guests import ask_agent
from .interfaces import Network
from .vm import Vm


def survey(directory: Directory, options: Mapping[str, Any]) -> dict[str, Any]:
    api, node = directory.api, options["node"]
    directory.require_node(node)
    scope = _scope(directory, node, options["other_nodes"])
    named = set(options["names"])
    others = {vm.vmid for vm in directory.vms.values() if vm.node in scope and _may_match(vm, options["others"])}
    chosen = [vm for vm in directory.vms.values() if vm.vmid in others or _is_chosen(vm, options, scope, named)]
    read = directory.read_surviving((vm for vm in chosen if vm.node in directory.online), examine=True)
    vms = {**directory.vms, **{vm.vmid: vm for vm in read}}
    others = {vmid for vmid in others if vms[vmid].config or vms[vmid].node not in directory.online}  # Not deleted.
    hosts = sorted({node, *(vm.node for vm in read if vm.node in scope)})
    details = in_parallel(lambda host: _describe(directory, host, read, options), hosts)
    return {
        "version": api.get("version")["version"],
        "permissions": api.get("access/permissions"),
        "pools": [entry["poolid"] for entry in api.get("pools")],
        "nodes": directory.nodes,
        "scope": scope,
        "details": {host: details[index] for index, host in enumerate(hosts)},
        "vms": [asdict(vm) for vm in vms.values()],
        "others": in_parallel(lambda vmid: _other(directory, vms[vmid]), sorted(others)),
        "macs": _mac_holders(directory, read, scope, options["macs"]),
        "used_ids": sorted(directory.census.used_ids),
        "borrowed": _borrowed(directory, node, options["owner"], read, details[hosts.index(node)]),
    }


def _may_match(vm: Vm, patterns: list[str]) -> bool:
    """While its node is offline a VM has no name, and may be any."""
    return any(not vm.name or fnmatchcase(vm.name, pattern) for pattern in patterns)


def _other(directory: Directory, vm: Vm) -> dict[str, Any]:
    can_tell = vm.running and vm.has_agent and vm.mark is None
    return {"vmid": vm.vmid, "addresses": ask_agent(directory.api, vm)["addresses"] if can_tell else {}}


def _mac_holders(directory: Directory, read: list[Vm], scope: list[str], wanted: list[str]) -> dict[str, list[int]]:
    """Only a config shows a MAC, so the other VMs are read only for one that has not been found yet."""
    if {mac.lower() for mac in wanted} - {mac for vm in read for mac in vm.macs}:
        known, nodes = {vm.vmid for vm in read}, set(scope).intersection(directory.online)
        others = (vm for vm in directory.vms.values() if vm.vmid not in known and vm.node in nodes and not vm.template)
        read = [*read, *directory.read_surviving(others)]
    holders: dict[str, list[int]] = {}
    for vm in read:
        for mac in vm.macs:
            holders.setdefault(mac, []).append(vm.vmid)
    return holders


def _borrowed(
    directory: Directory, node: str, owner: str | None, vms: list[Vm], details: Mapping[str, Any]
) -> list[str]:
    """The owner's files and interfaces that others' VMs use. That takes reading them all, so it waits for the end."""
    if owner is None or any(vm.is_owned_by(owner) for vm in vms):
        return []
    network = Network(**details["network"])
    interfaces = {name for name in network.interfaces if network.is_owned(name, owner)}
    files = {volume for volume in details["files"] if names.is_owned(volume, owner) and ":import/" not in volume}
    return [
        *sorted(interfaces and interfaces & interfaces_in_use(directory, node)),
        *sorted(directory.needed_files(files, owner, except_owner=owner)),
    ]


def _scope(directory: Directory, node: str, other_nodes: list[str]) -> list[str]:
    """The nodes that this survey answers for. The first of the surveyed ones also takes those that nobody surveys."""
    surveyed = {node, *other_nodes}.intersection(directory.online)
    return sorted({node} | (directory.nodes.keys() - {*other_nodes} if node == min(surveyed) else set()))


def _is_chosen(vm: Vm, options: Mapping[str, Any], scope: list[str], named: set[str]) -> bool:
    if vm.template:
        return not {vm.name, str(vm.vmid)}.isdisjoint(options["templates"])
    if vm.node not in scope:
        return False
    # A clone gets its tags only after it exists, so the name counts too.
    return options["tag"] is None or options["tag"] in vm.tags or vm.name in named


def _describe(directory: Directory, node: str, vms: list[Vm], options: Mapping[str, Any]) -> dict[str, Any]:
    api = directory.api
    storages = {entry["storage"]: entry for entry in api.get(f"nodes/{node}/storage")}
    attached = {volume.partition(":")[0] for vm in vms if vm.node == node for volume in vm.files}
    listed = [name for name in sorted({*options["storages"], *attached}) if storages.get(name, {}).get("active")]
    return {
        "storages": storages,
        "files": dict(directory.files(node, *listed)),
        "bridges": {entry["iface"]: entry for entry in api.get(f"nodes/{node}/network", type="any_bridge")},
        "system": _system(directory, node),
        "network": asdict(read_network(api, node)) if node == options["node"] else None,
    }


def _system(directory: Directory, node: str) -> dict[str, str]:
    """What decides whether a running VM can migrate. Reading it takes Sys.Audit."""
    with suppress(ProxmoxError):
        if len(directory.nodes) > 1:
            status = directory.api.get(f"nodes/{node}/status")
            return {"cpu": status["cpuinfo"]["model"], "version": status["pveversion"].split("/")[1]}
    return {}
