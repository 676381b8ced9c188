"""What stands in the way of a VM's move, and whether it can keep running."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from ....module_utils.proxmox import names, properties
from ....module_utils.proxmox.moving import disk_moves, storage_map
from ....module_utils.proxmox.properties import Drive
from ....module_utils.proxmox.vm import Vm
from ....module_utils.proxmox.wanted import Wanted
from ...providers.backend import Order, Passage, Request
from .arguments import vm_arguments
from .variables import owner_tag
from .view import View

_WHERE = "vm_hypervisor"
_OF_THE_HOST = ("hostpci", "usb", "virtiofs", "parallel", "serial", "ivshmem")


def passage(request: Request, order: Order) -> Passage:
    if order.found is None:
        return Passage([(_WHERE, "it has no VM")])
    vm: Vm = order.found.detail
    source: View = request.surveys[order.found.hypervisor].detail
    target: View = request.survey.detail
    if source.cluster != target.cluster:
        return Passage([(_WHERE, "it is in another Proxmox cluster; add a new node there, and remove this one")])
    shared = {"node": target.node, "owner": request.owner, "owner_tag": owner_tag(request.inventory.cluster.name)}
    wanted = Wanted.parse(vm_arguments(order, request.hypervisor, None), {**shared, "file_storage": ""})
    moves, travels = disk_moves(wanted, vm), vm.node != target.node
    volumes = {
        slot: drive
        for slot, drive in vm.drives.items()
        if drive.volume.startswith(f"{drive.storage}:") and not _is_kilns_iso(drive, wanted)
    }
    local = {slot: drive for slot, drive in volumes.items() if travels and not source.is_shared(drive.storage)}
    mapped = storage_map(wanted, vm)
    stops = {slot: mapped.get(drive.storage, drive.storage) for slot, drive in local.items()}
    needs: Counter[str] = Counter()
    for slot, storage in {*stops.items(), *moves.items()}:
        needs[storage] += vm.drives[slot].size
    obstacles = [*_storage_obstacles(vm, {*local, *moves}, needs, target)]
    if travels:
        obstacles += [*_volume_obstacles(vm, local), *_node_obstacles(vm, wanted, target, request)]
    return Passage(obstacles, _why_cold(vm, moves, source, target), needs, travels or bool(moves))


def _is_kilns_iso(drive: Drive, wanted: Wanted) -> bool:
    return drive.is_cdrom and names.is_owned(drive.volume, wanted.owner)


def _storage_obstacles(vm: Vm, copied: set[str], needs: Mapping[str, int], target: View) -> Iterator[tuple[str, str]]:
    for name in needs:
        storage = target.storages(target.node).get(name, {})
        if not storage.get("active"):
            yield "vm_storage", f"it has no active storage {name}; add it, or name another"
    volumes = {vm.drives[slot].volume for slot in copied}
    held = (name for name, kept in vm.snapshots.items() if volumes & set(kept) or _has_local_iso(vm, kept, target))
    if snapshots := sorted(held):
        yield _WHERE, f"the snapshots {', '.join(snapshots)} hold local volumes; delete them with `qm delsnapshot`"


def _has_local_iso(vm: Vm, volumes: list[str], target: View) -> bool:
    return vm.node != target.node and any(":iso/" in v and not target.is_shared(v.partition(":")[0]) for v in volumes)


def _volume_obstacles(vm: Vm, local: Mapping[str, Drive]) -> Iterator[tuple[str, str]]:
    for slot, drive in local.items():
        if drive.is_cdrom and not drive.is_cloudinit:
            yield _WHERE, f"{slot} has the local ISO {drive.volume}; eject it"
        elif not drive.belongs_to(vm.vmid):
            yield _WHERE, f"{slot} ({drive.volume}) is local, and another VM's; detach it"
        elif "base-" in drive.volume:
            yield (
                "vm_storage",
                f"{slot} is a linked clone on local storage; first move it to another storage, with move",
            )
    for slot in (slot for slot, drive in vm.drives.items() if drive.volume.startswith(("/", "cdrom"))):
        yield _WHERE, f"{slot} is a device or a path of its host; detach it"


def _node_obstacles(vm: Vm, wanted: Wanted, target: View, request: Request) -> Iterator[tuple[str, str]]:
    options = {**vm.config, **vm.options}
    devices = (key for key in options if properties.family(key) in _OF_THE_HOST)
    if passed := sorted(key for key in devices if not re.match("socket|(host=)?spice", options[key])):
        yield "vm_devices", f"it has devices of its host passed through ({', '.join(passed)}); remove them first"
    for bridge in sorted({nic.get("bridge", "") for nic in vm.nics.values()} - {"", *target.bridges(target.node)}):
        declared = bridge in request.hypervisor.settings["proxmox_bridges"]
        yield "vm_bridge", f"it has no bridge {bridge}; {'run site.yml first' if declared else 'create it'}"
    for volume in properties.parse(vm.options.get("cicustom", "")).values():
        is_there = target.is_shared(volume.partition(":")[0]) or volume in target.files(target.node)
        if not (is_there or names.is_owned(volume, wanted.owner)):
            yield _WHERE, f"it lacks the snippet {volume}; copy it there"


def _why_cold(vm: Vm, moves: Mapping[str, str], source: View, target: View) -> str:
    if "tpmstate0" in moves:
        return "a running VM's TPM state cannot change its storage"
    old, new = source.system(vm.node), target.system(target.node)
    if not (old and new):
        return ""
    if (
        properties.parse(vm.config.get("cpu", ""), "cputype").get("cputype") in ("host", "max")
        and old["cpu"] != new["cpu"]
    ):
        return "the hosts' CPUs differ"
    releases = [[int(part) for part in re.findall(r"\d+", each["version"])[:2]] for each in (old, new)]
    return f"{target.node} has an older Proxmox VE" if releases[1] < releases[0] else ""
