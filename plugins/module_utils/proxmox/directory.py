"""What a Proxmox cluster holds, read once and shared between threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from ..errors import KilnError
from . import properties, tasks
from .api import PARALLEL_REQUESTS, Api, ProxmoxError
from .census import Census
from .names import Listing, seed_generation
from .vm import Vm

T = TypeVar("T")
R = TypeVar("R")

FILE_CONTENT = ("iso", "import", "snippets")


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    listed = list(items)
    if len(listed) < 2:
        return list(map(function, listed))
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(function, listed))


class Directory:
    """Every VM of the cluster, on whichever node, and the files of the storages that were asked for."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.nodes: dict[str, dict[str, Any]] = {}
        self.census = Census((), (), ())
        self._files: dict[tuple[str, frozenset[str]], Listing] = {}
        self._attached: dict[tuple[str | None, str | None], set[str]] = {}
        self._attached_on: dict[str, set[str]] = {}
        self._holders: dict[str, list[int]] | None = None
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            self.nodes = {entry["node"]: entry for entry in self.api.get("nodes")}
            tasks.settle(self.api, self.online)
            guests = self.api.get("cluster/resources", type="vm")
            vms = self._list([entry for entry in guests if entry["type"] == "qemu"])
            self.census = Census(vms.values(), (int(entry["vmid"]) for entry in guests), self.online)
            self._files, self._holders = {}, None

    def _list(self, resources: list[dict[str, Any]]) -> dict[int, Vm]:
        """Names and power states in the cluster's listing are up to 10 s old, so they come from each node."""
        nodes = sorted({entry["node"] for entry in resources}.intersection(self.online))
        listings = in_parallel(lambda node: self.api.get(f"nodes/{node}/qemu"), nodes)
        current = {int(entry["vmid"]): entry for listing in listings for entry in listing}
        vms = {}
        for resource in resources:
            vmid = int(resource["vmid"])
            entry = current.get(vmid, resource)
            vms[vmid] = Vm(
                vmid=vmid,
                node=resource["node"],
                name=entry.get("name", ""),
                running=entry.get("status") == "running",
                template=bool(entry.get("template")),
                pool=resource.get("pool"),
                tags=properties.split_list(resource.get("tags", "").lower()),
                ha=resource.get("hastate", ""),
            )
        return vms

    @property
    def vms(self) -> dict[int, Vm]:
        return self.census.vms

    @property
    def online(self) -> list[str]:
        return sorted(name for name, entry in self.nodes.items() if entry["status"] == "online")

    def require_node(self, node: str) -> None:
        if node not in self.nodes:
            raise KilnError(f"Proxmox has no node {node}; set proxmox_node to one of {', '.join(sorted(self.nodes))}")
        if node not in self.online:
            raise KilnError(f"the Proxmox node {node} is offline")

    def read(self, vm: Vm) -> Vm:
        """The VM with its configuration as it is now."""
        self.require_node(vm.node)
        return vm.with_config(self.api.get(f"{vm.path}/pending"))

    def examine(self, vm: Vm) -> Vm:
        """The VM with its configuration and its snapshots; a template with the kind of clones that it can have."""
        vm = self.read(vm)
        if vm.template:
            return replace(
                vm, has_linked_clones=bool(self.api.get(f"{vm.path}/feature", feature="clone")["hasFeature"])
            )
        names = [entry["name"] for entry in self.api.get(f"{vm.path}/snapshot") if entry["name"] != "current"]
        held = {name: properties.drives(self.api.get(f"{vm.path}/snapshot/{name}/config")) for name in names}
        snapshots = {name: [drive.volume for drive in held[name].values()] for name in names}
        return replace(vm, snapshots=snapshots, lent=self._lent(vm) if vm.managed.adopted else {})

    def _lent(self, vm: Vm) -> dict[str, list[int]]:
        """Only a config shows who has a volume attached, so this reads them all, once."""
        with self._lock:
            if self._holders is None:
                read = self.read_surviving(each for each in self.vms.values() if each.node in self.online)
                self._holders = {}
                for each in read:
                    for volume in each.volumes:
                        self._holders.setdefault(volume, []).append(each.vmid)
            holders = self._holders
        own = (drive.volume for drive in vm.drives.values() if drive.belongs_to(vm.vmid))
        others = {volume: [vmid for vmid in holders.get(volume, ()) if vmid != vm.vmid] for volume in own}
        return {volume: vmids for volume, vmids in others.items() if vmids}

    def read_surviving(self, vms: Iterable[Vm], *, examine: bool = False) -> list[Vm]:
        """Read VMs, leaving out any that was deleted since it was listed."""
        look = self.examine if examine else self.read

        def read(vm: Vm) -> Vm | None:
            try:
                return look(vm)
            except ProxmoxError as error:
                if "does not exist" not in str(error):
                    raise
                # The same answer comes for a VM that has just migrated.
                resources = self.api.get("cluster/resources", type="vm")
                node = next((entry["node"] for entry in resources if int(entry["vmid"]) == vm.vmid), None)
                return look(replace(vm, node=node)) if node else None

        return [vm for vm in in_parallel(read, vms) if vm]

    def is_shared(self, node: str, storage: str) -> bool:
        return any(each["storage"] == storage and each.get("shared") for each in self.api.get(f"nodes/{node}/storage"))

    def files(self, node: str, *storages: str) -> Listing:
        """The ISOs, images to import and snippets of these storages."""
        with self._lock:
            return self._listing(node, frozenset(storages))

    def _listing(self, node: str, storages: frozenset[str]) -> Listing:
        if (node, storages) not in self._files:
            if len(storages) == 1:
                self._files[node, storages] = list_files(self.api, node, *storages)
            else:
                parts = (self._listing(node, frozenset([storage])) for storage in sorted(storages))
                self._files[node, storages] = Listing(entry for part in parts for entry in part.items())
        return self._files[node, storages]

    def files_attached_on(self, node: str) -> set[str]:
        """On a storage that is not shared, one id names another file on each node."""
        with self._lock:
            if node not in self._attached_on:
                residents = self.read_surviving(vm for vm in self.vms.values() if vm.node == node)
                self._attached_on[node] = {volume for vm in residents for volume in vm.files}
            return self._attached_on[node]

    def needed_files(self, volumes: Collection[str], owner: str, *, except_owner: str | None = None) -> set[str]:
        """Those of an owner's files without which some VM would not start. One on an offline node keeps its seeds."""
        unread = [vm.vmid for vm in self.vms.values() if vm.node not in self.online]
        seeds = {volume for vmid in unread for volume in volumes if seed_generation(volume, owner, vmid) is not None}
        return seeds | self.attached_files(except_owner=except_owner).intersection(volumes) if volumes else set()

    def attached_files(self, *, tag: str | None = None, except_owner: str | None = None) -> set[str]:
        """The files that VMs have attached: of all, or of those with a tag, apart from an owner's own."""
        with self._lock:
            if (tag, except_owner) not in self._attached:
                listed = [vm for vm in self.vms.values() if vm.node in self.online and tag in (None, *vm.tags)]
                users = [vm for vm in self.read_surviving(listed) if not (vm.mark and vm.mark.owner == except_owner)]
                self._attached[tag, except_owner] = {volume for vm in users for volume in vm.files}
            return self._attached[tag, except_owner]


def list_files(api: Api, node: str, storage: str) -> Listing:
    entries = api.get(f"nodes/{node}/storage/{storage}/content")
    return Listing({each["volid"]: int(each.get("ctime", 0)) for each in entries if each["content"] in FILE_CONTENT})
