"""The result of `proxmox_info`, typed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ....module_utils.proxmox import properties
from ....module_utils.proxmox.census import Census
from ....module_utils.proxmox.disks import slots_by_name
from ....module_utils.proxmox.interfaces import Network
from ....module_utils.proxmox.names import Listing
from ....module_utils.proxmox.vm import Vm
from ....module_utils.sizes import MIB
from ...model.survey import Footprint, MacHolder, Room, StoredDisk


@dataclass(frozen=True)
class View:
    """One Proxmox cluster as seen for one of its nodes."""

    node: str
    result: Mapping[str, Any]

    @cached_property
    def vms(self) -> list[Vm]:
        return [Vm(**vm) for vm in self.result["vms"]]

    @cached_property
    def census(self) -> Census:
        return Census(self.vms, self.result["used_ids"], self.online)

    @cached_property
    def _files(self) -> dict[str, Listing]:
        return {node: Listing(details["files"]) for node, details in self.result["details"].items()}

    @property
    def cluster(self) -> tuple[str, ...]:
        """The same for all the nodes of one cluster, and for no other."""
        return tuple(sorted(f"{name} {entry.get('ssl_fingerprint')}" for name, entry in self.result["nodes"].items()))

    @property
    def online(self) -> list[str]:
        return [name for name, entry in self.result["nodes"].items() if entry["status"] == "online"]

    def hidden(self, tag: str) -> dict[str, list[str]]:
        """The ids of the tagged VMs on each node that is offline, or has been taken out of the cluster."""
        nodes = {*self.result["nodes"], *(vm.node for vm in self.census.offline)} - set(self.online)
        return {
            node: [str(vm.vmid) for vm in self.census.offline if vm.node == node and tag in vm.tags] for node in nodes
        }

    def system(self, node: str) -> Mapping[str, str]:
        return dict(self.result["details"][node]["system"])

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.result["version"].split(".")[:2])

    @property
    def free_memory(self) -> int:
        entry = self.result["nodes"][self.node]
        return int(entry.get("maxmem", 0) - entry.get("mem", 0))

    @property
    def room(self) -> dict[str, Room]:
        storages = self.storages(self.node).items()
        return {name: Room(each["total"], each.get("avail", 0)) for name, each in storages if each.get("total")}

    @property
    def macs(self) -> dict[str, list[MacHolder]]:
        vms = self.census.vms
        return {
            mac: [MacHolder(str(n), f"{vms[n].name} ({n}) on {vms[n].node}") for n in vmids]
            for mac, vmids in self.result["macs"].items()
        }

    @property
    def network(self) -> Network:
        return Network(**self.result["details"][self.node]["network"])

    def storages(self, node: str) -> Mapping[str, Mapping[str, Any]]:
        return dict(self.result["details"][node]["storages"])

    def files(self, node: str) -> Listing:
        return self._files[node]

    def bridges(self, node: str) -> Mapping[str, Mapping[str, Any]]:
        return dict(self.result["details"][node]["bridges"])

    def is_shared(self, storage: str) -> bool:
        return bool(self.storages(self.node).get(storage, {}).get("shared"))

    def privileges(self, path: str) -> set[str]:
        """The token's privileges on a path: those listed for it, else those that propagate from above."""
        granted = self.result["permissions"]
        if path in granted:
            return set(granted[path])
        while path != "/":
            path = path.rpartition("/")[0] or "/"
            if path in granted:
                return {privilege for privilege, propagates in granted[path].items() if propagates}
        return set()


def footprint_of(vm: Vm) -> Footprint:
    drives = {name: vm.drives[slot] for name, slot in slots_by_name(vm).items()}
    disks = {name: StoredDisk(drive.storage, drive.size) for name, drive in drives.items()}
    cpus, memory = properties.cpus(vm.options), properties.memory(vm.options) * MIB
    return Footprint(cpus, memory, disks) if vm.running else Footprint(disks=disks)
