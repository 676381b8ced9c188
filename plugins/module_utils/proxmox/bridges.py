"""Staging edits of a node's network, and applying them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..changes import raise_refusals
from ..errors import KilnError
from . import properties, tasks
from .api import Api, ProxmoxError, TransientError
from .directory import Directory
from .interfaces import Edit, Network, plan


def read_network(api: Api, node: str) -> Network:
    reply = api.get_whole(f"nodes/{node}/network")
    return Network({entry["iface"]: entry for entry in reply["data"]}, reply.get("changes") or "")


def converge(
    directory: Directory, node: str, owner: str, items: Sequence[Mapping[str, Any]], check_mode: bool
) -> list[Edit]:
    """Edit all the interfaces, then reload the network once. Returns the edits as first planned."""
    api = directory.api
    directory.require_node(node)
    in_use = interfaces_in_use(directory, node) if any(item["state"] == "absent" for item in items) else set()
    plans = []

    def attempt() -> None:
        network = read_network(api, node)
        edits = plan(items, network, owner, in_use)
        raise_refusals(change for edit in edits for change in edit.changes)
        plans.append(edits)
        if not check_mode and any(edit.changes for edit in edits):
            _apply(api, node, owner, edits)

    tasks.persist(attempt, lambda: tasks.settle(api, [node]))
    return plans[0]


def _apply(api: Api, node: str, owner: str, edits: Sequence[Edit]) -> None:
    path = f"nodes/{node}/network"
    try:
        for edit in edits:
            if edit.method:
                api.write(edit.method, path if edit.method == "POST" else f"{path}/{edit.name}", edit.parameters)
    except TransientError:
        raise
    except ProxmoxError:
        # Half a change must not wait for whoever applies the node's edits next.
        with suppress(ProxmoxError):
            if not _begun_by_others(read_network(api, node), owner):
                api.write("DELETE", path)
        raise
    if others := _begun_by_others(read_network(api, node), owner):
        raise KilnError(
            f"someone began to edit {', '.join(others)} on {node} meanwhile; apply or revert the edits there"
        )
    tasks.run(api, "PUT", path)


def _begun_by_others(network: Network, owner: str) -> list[str]:
    """Proxmox's first edit also tidies the rest of the file, so only whole new stanzas count as someone's."""
    names = network.edited_by_others(owner)
    return [name for name in names if f"\n+iface {name} " in network.diff and f"\n-iface {name} " not in network.diff]


def interfaces_in_use(directory: Directory, node: str) -> set[str]:
    """The bridges that the node's VMs are plugged into, and their ports."""
    vms = directory.read_surviving(vm for vm in directory.vms.values() if vm.node == node)
    nics = [
        text for vm in vms for key, text in (*vm.config.items(), *vm.options.items()) if properties.family(key) == "net"
    ]
    bridges = {properties.parse_nic(text).get("bridge", "") for text in nics}
    interfaces = read_network(directory.api, node).interfaces
    return bridges.union(*(interfaces.get(name, {}).get("bridge_ports", "").split() for name in bridges))
