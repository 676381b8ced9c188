"""Takes a VM to another node, and its disks to other storages. Proxmox keeps it whole through either."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..errors import KilnError
from . import names, tasks, updating
from .api import Api, ProxmoxError, TransientError
from .directory import Directory
from .disks import misplaced, slots_by_name
from .vm import Vm
from .wanted import Wanted

_BESIDE_ROOT = ("efidisk0", "tpmstate0")
_ON_THE_WAY = ("migrate", "relocate")


def disk_moves(wanted: Wanted, vm: Vm) -> dict[str, str]:
    """The storage by slot. The firmware's volumes follow the root disk."""
    moves, root = misplaced(wanted, vm), vm.managed.root
    small = [slot for slot in _BESIDE_ROOT if slot in vm.drives and root in moves]
    # They go first, since only the root disk shows that the move is unfinished.
    return {slot: moves[root] for slot in small if vm.drives[slot].storage == vm.drives[root].storage} | moves


def storage_map(wanted: Wanted, vm: Vm) -> dict[str, str]:
    """Where a migration puts the volumes of each storage. The HA manager takes no such map."""
    moves = misplaced(wanted, vm)
    own = {
        vm.drives[slot].storage: moves.get(slot, vm.drives[slot].storage)
        for slot in reversed(slots_by_name(vm).values())
    }
    return {} if vm.ha not in ("", "ignored") else {old: new for old, new in own.items() if old != new}


def check(api: Api, wanted: Wanted, vm: Vm) -> None:
    """What only Proxmox knows to be in the way."""
    if vm.node == wanted.node:
        return
    answer = api.get(f"{vm.path}/migrate", target=wanted.node)
    against = (answer.get("not_allowed_nodes") or {}).get(wanted.node, {})
    if rules := [entry["sid"] for entry in against.get("blocking-ha-resources", ())]:
        raise KilnError(
            f"the HA rules for {', '.join(rules)} keep it from {wanted.node}; change them, or choose another"
        )
    if devices := [*answer.get("local_resources", ()), *against.get("unavailable-resources", ())]:
        raise KilnError(f"it cannot leave {vm.node} with {', '.join(devices)}; remove that first")


def carry(directory: Directory, wanted: Wanted, vm: Vm) -> Vm:
    api, was_running = directory.api, vm.running
    if vm.node == wanted.node and not disk_moves(wanted, vm):
        return vm
    if wanted.move == "offline" and (vm.running or vm.is_kept_up):
        vm = directory.read(updating.shut_down(api, vm))
    try:
        if vm.node != wanted.node:
            vm = _migrate(directory, wanted, vm)
        formats = {slots_by_name(vm).get(disk.name): disk.format for disk in (wanted.root, *wanted.disks) if disk}
        for slot, storage in disk_moves(wanted, vm).items():
            parameters = {"disk": slot, "storage": storage, "format": formats.get(slot), "delete": True}
            tasks.run(api, "POST", f"{vm.path}/move_disk", parameters)
    except ProxmoxError as error:
        if was_running and not vm.running and not isinstance(error, TransientError):
            with suppress(ProxmoxError):
                updating.start(api, vm)
        raise
    return directory.examine(vm)


def _migrate(directory: Directory, wanted: Wanted, vm: Vm) -> Vm:
    """Proxmox takes no local ISO along."""
    api = directory.api
    ours = {
        slot: drive
        for slot, drive in vm.drives.items()
        if drive.is_cdrom and names.is_owned(drive.volume, wanted.owner)
    }
    local = {slot: drive.volume for slot, drive in ours.items() if not directory.is_shared(vm.node, drive.storage)}
    mapped = {old: new for old, new in storage_map(wanted, vm).items() if not directory.is_shared(vm.node, old)}
    storages = ",".join(f"{old}:{new}" for old, new in mapped.items()) or None  # Others keep their names.
    parameters = {
        "target": wanted.node,
        "online": vm.running,
        "with-local-disks": vm.running,
        "targetstorage": storages,
    }
    _insert(api, vm, dict.fromkeys(local, "none"))
    try:
        task = tasks.run(api, "POST", f"{vm.path}/migrate", parameters)
        if task and task.type == "hamigrate":
            _await_manager(api, vm, wanted.node)
    except ProxmoxError as error:
        if not isinstance(error, TransientError):
            with suppress(ProxmoxError):
                _insert(api, vm, local)
        raise
    return directory.read(replace(vm, node=wanted.node))


def _insert(api: Api, vm: Vm, media: dict[str, str]) -> None:
    if media:
        api.write("PUT", f"{vm.path}/config", {slot: f"{volume},media=cdrom" for slot, volume in media.items()})


def _await_manager(api: Api, vm: Vm, target: str) -> None:
    """The task has only filed a request."""
    states = set()

    def has_arrived() -> bool | None:
        entry = next(each for each in api.get("cluster/resources", type="vm") if int(each["vmid"]) == vm.vmid)
        states.add(state := entry.get("hastate"))
        if state in _ON_THE_WAY or entry.get("lock"):
            return None
        if entry["node"] != target and not states.isdisjoint(_ON_THE_WAY):
            raise ProxmoxError(f"the HA manager could not migrate VM {vm.vmid}; see its task on {vm.node}")
        return entry["node"] == target or None

    tasks.poll(api, f"HA to migrate VM {vm.vmid}", has_arrived)
