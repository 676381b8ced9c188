"""A VM's disks as options. Sending `storage:20` twice allocates twice, so a disk that exists is sent by its volume."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ..changes import Change, Kind
from ..errors import KilnError
from ..sizes import GIB, format_size
from . import properties
from .properties import SLOT_COUNTS, Drive
from .seeds import SEED_SLOT
from .vm import Vm
from .wanted import ROOT, Disk, Wanted, serial

_IMPLIED = {"cache": "none", "discard": "ignore", "ssd": "0", "backup": "1"}


@dataclass
class DiskPlan:
    options: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)  # By slot.
    parts: dict[str, Disk] = field(default_factory=dict)  # Likewise.
    grow: dict[str, int] = field(default_factory=dict)  # Sizes by slot.
    destroy: list[str] = field(default_factory=list)  # Slots.
    changes: list[Change] = field(default_factory=list)  # Those that are not a changed option.
    asked: dict[str, dict[str, Any]] = field(default_factory=dict)  # For `Managed.disks`.
    taken: dict[str, dict[str, str]] = field(default_factory=dict)  # For `Managed.taken`.


def free_slot(family: str, taken: Collection[str]) -> str:
    for index in range(SLOT_COUNTS[family]):
        if f"{family}{index}" not in taken:
            return f"{family}{index}"
    raise KilnError(f"all {SLOT_COUNTS[family]} {family} slots of the VM are in use")


def slots_by_name(vm: Vm) -> dict[str, str]:
    """Where the disks that Kiln made or adopted are."""
    by_serial = {drive.fields.get("serial"): slot for slot, drive in vm.drives.items() if drive.belongs_to(vm.vmid)}
    slots = {name: by_serial.get(serial(name)) for name in vm.managed.disks if name != ROOT}
    slots.update({name: _taken_slot(vm, **place) for name, place in vm.managed.taken.items()})
    return {name: slot for name, slot in {ROOT: vm.managed.root, **slots}.items() if slot and slot in vm.drives}


def place_of(vm: Vm, slot: str) -> dict[str, str]:
    """For `Managed.taken`."""
    return {"slot": slot, "volume": vm.drives[slot].volume, "node": vm.node}


def _taken_slot(vm: Vm, slot: str, volume: str, node: str) -> str | None:
    """A new serial would rename an adopted disk in its guest, so it is known by its volume. A move keeps its slot."""
    disks = {each: vm.drives[each] for each in vm.disk_slots if vm.drives[each].belongs_to(vm.vmid)}
    if node != vm.node and slot in disks:
        return slot  # A migration numbers the volumes anew.
    has_moved = slot in disks and disks[slot].storage != Drive(volume, {}).storage
    return next((each for each, drive in disks.items() if drive.volume == volume), slot if has_moved else None)


def strangers(vm: Vm) -> list[tuple[str, Drive]]:
    """The disks that Proxmox would delete with the VM, but that Kiln did not make or that someone is detaching."""
    ours = {*slots_by_name(vm).values(), *vm.managed.inherited, "efidisk0", "tpmstate0"}
    volumes = {drive.volume for slot, drive in vm.drives.items() if slot in ours}
    running = [(slot, drive) for slot, drive in properties.drives(vm.config).items() if slot not in vm.erasing]
    found = {
        drive.volume: (slot, drive)
        for slot, drive in (*running, *vm.drives.items())
        if drive.volume not in volumes and drive.belongs_to(vm.vmid) and not drive.is_cloudinit
    }
    return sorted(found.values(), key=lambda each: each[0])


def _detached(vm: Vm) -> dict[str, list[tuple[str, Drive]]]:
    """Kiln's missing disks, each with the volumes that may be it. Proxmox forgets the serial of a detached disk."""

    def may_be(name: str, drive: Drive) -> bool:
        if name in vm.managed.taken:
            return drive.volume == vm.managed.taken[name]["volume"]
        return drive.fields.get("serial") in (None, serial(name))

    candidates = {
        name: [(slot, drive) for slot, drive in strangers(vm) if may_be(name, drive)]
        for name in vm.managed.disks.keys() - {ROOT, *slots_by_name(vm)}
    }
    return {name: found for name, found in candidates.items() if found}


def refuse_blanks(wanted: Wanted, vm: Vm) -> list[Change]:
    """The guest would take a new disk for the one that someone detached."""
    refusals, detached = [], _detached(vm)
    for disk in wanted.disks:
        if disk.state == "present" and disk.name in detached:
            commands = []
            for slot, drive in detached[disk.name]:
                target = _new_slot(disk, vm) if properties.family(slot) == "unused" else slot
                known_by = "" if disk.name in vm.managed.taken else f",serial={serial(disk.name)}"
                commands.append(f"`qm set {vm.vmid} --{target} {drive.volume}{known_by}`")
            advice = f"if that holds its data, attach it with {' or '.join(commands)}; for a blank one, prune it first"
            volumes = " or ".join(drive.volume for slot, drive in detached[disk.name])
            refusals.append(_refusal(f"disk {disk.name}", f"detached, perhaps as {volumes}", "blank", advice))
    return refusals


def against_deleting(vm: Vm, slots: Collection[str]) -> str:
    """Why these disks must stay in a VM that stays, if so."""
    return shared(vm, slots) or _held_by_snapshots(vm, slots)


def shared(vm: Vm, slots: Collection[str]) -> str:
    """Proxmox deletes a disk for the VM that it is named after, whoever else has it attached."""
    for slot in slots:
        if others := vm.lent.get(vm.drives[slot].volume):
            holders = " and ".join(f"VM {vmid}" for vmid in others)
            return f"{slot} ({vm.drives[slot].volume}) is also attached to {holders}; detach it there first"
    return ""


def _held_by_snapshots(vm: Vm, slots: Collection[str]) -> str:
    volumes = {vm.drives[slot].volume for slot in slots if not vm.drives[slot].is_cdrom}
    names = sorted(name for name, held in vm.snapshots.items() if not volumes.isdisjoint(held))
    holders = f"snapshot {names[0]} holds" if len(names) == 1 else f"snapshots {', '.join(names)} hold"
    return f"the {holders} the disk; first run `qm delsnapshot {vm.vmid} NAME` for each" if names else ""


def _new_slot(disk: Disk, vm: Vm, planned: Collection[str] = ()) -> str:
    return free_slot(disk.bus or "scsi", {*vm.config, *vm.options, *planned, vm.managed.root, SEED_SLOT})


def allocation(disk: Disk, slot: str, source: str | None = None) -> str:
    """The option that makes a new disk, blank or as a copy of `source`."""
    if not disk.storage or not (source or disk.size):
        raise KilnError(f"the new disk {disk.name} needs a storage and a size")
    gibibytes = 0 if source else f"{(disk.size or 0) / GIB:.10f}".rstrip("0").rstrip(".")
    fields = {"import-from": source, "format": disk.format, "serial": None if disk.name == ROOT else serial(disk.name)}
    return _option(f"{disk.storage}:{gibibytes}", fields, disk, slot)


def _option(volume: str, kept: dict[str, str | None], disk: Disk, slot: str) -> str:
    tuning = {
        "cache": disk.cache,
        "discard": "on" if disk.discard else "ignore",
        "ssd": properties.as_text(disk.ssd and not slot.startswith("virtio")),
        "backup": properties.as_text(disk.backup),
    }
    differing = {key: value for key, value in tuning.items() if value != (kept.get(key) or _IMPLIED[key])}
    fields = {**kept, **{key: None if value == _IMPLIED[key] else value for key, value in differing.items()}}
    return properties.join(volume, fields)


def misplaced(wanted: Wanted, vm: Vm) -> dict[str, str]:
    """The storage that each disk belongs on, by slot, where it is on another."""
    slots, found = slots_by_name(vm), {}
    for disk in (*([wanted.root] if wanted.root else []), *wanted.disks):
        # A clone's disk is beside its template's, until its storage is changed.
        is_cloned = (
            disk.name == ROOT and wanted.template and vm.managed.disks.get(ROOT, {}).get("storage") == disk.storage
        )
        slot = slots.get(disk.name)
        if slot and disk.storage and disk.storage != vm.drives[slot].storage and not is_cloned:
            found[slot] = disk.storage
    return found


def plan_disks(wanted: Wanted, vm: Vm) -> DiskPlan:
    """All but the making of the root disk, which belongs to creating and rebuilding."""
    slots, detached = slots_by_name(vm), _detached(vm)
    remembered = {name: asked for name, asked in vm.managed.disks.items() if name in (ROOT, *slots, *detached)}
    plan = DiskPlan(asked=dict(remembered), changes=refuse_blanks(wanted, vm))
    astray = misplaced(wanted, vm)
    for disk in (*([wanted.root] if wanted.root else []), *wanted.disks):
        slot = slots.get(disk.name)
        if disk.state == "absent":
            if slot:
                _destroy(plan, disk, slot, vm)
            plan.asked.pop(disk.name, None)
            continue
        if disk.name in detached:
            continue
        if slot:
            _compare(plan, disk, slot, vm)
        elif disk.name != ROOT:
            slot = _new_slot(disk, vm, {*plan.options, *(wanted.options or ())})
            plan.options[slot] = allocation(disk, slot)
        if slot:
            plan.parts[slot] = disk
        plan.labels[slot or vm.managed.root] = f"disk {disk.name}"
        plan.asked[disk.name] = {"storage": disk.storage, "size": disk.size}
        if slot and slot in astray:
            has = vm.drives[slot].storage
            plan.asked[disk.name]["storage"] = remembered.get(disk.name, {}).get("storage", has)
            plan.changes.append(
                Change(f"disk {disk.name} storage", has, astray[slot], Kind.LIVE if wanted.move else Kind.MOVE)
            )
    for name in vm.managed.taken.keys() & remembered.keys() & plan.asked.keys():
        slot = slots.get(name)
        plan.taken[name] = place_of(vm, slot) if slot else vm.managed.taken[name]
    return plan


def _destroy(plan: DiskPlan, disk: Disk, slot: str, vm: Vm) -> None:
    advice = against_deleting(vm, [slot])
    kind = Kind.REFUSED if advice else Kind.LIVE
    plan.destroy.append(slot)
    plan.changes.append(Change(f"disk {disk.name}", vm.drives[slot].volume, "absent", kind, advice=advice))


def _compare(plan: DiskPlan, disk: Disk, slot: str, vm: Vm) -> None:
    drive, label = vm.drives[slot], f"disk {disk.name}"
    plan.options[slot] = _option(drive.volume, dict(drive.fields), disk, slot)
    # A disk may be larger than was asked for, as its image was, or may have been moved. Only a new wish counts.
    asked = vm.managed.disks.get(disk.name, {})
    if disk.size and disk.size > drive.size:
        plan.grow[slot] = disk.size
        plan.changes.append(Change(f"{label} size", format_size(drive.size), format_size(disk.size)))
    elif disk.size and disk.size < min(drive.size, asked.get("size") or drive.size):
        advice = "a disk cannot shrink; restore its size"
        plan.changes.append(_refusal(f"{label} size", format_size(drive.size), format_size(disk.size), advice))
    if disk.bus not in (None, properties.family(slot)):
        advice = "the guest would not find its disk; restore the setting"
        plan.changes.append(_refusal(f"{label} bus", properties.family(slot), str(disk.bus), advice))


def _refusal(field: str, before: str, after: str, advice: str) -> Change:
    return Change(field, before, after, Kind.REFUSED, advice=advice)


def root_storage(wanted: Wanted, vm: Vm) -> str:
    """Where the small volumes go: EFI variables, TPM state and the cloud-init drive."""
    root = vm.drives.get(vm.managed.root, Drive("", {}))
    return root.storage or (wanted.root and wanted.root.storage) or ""
