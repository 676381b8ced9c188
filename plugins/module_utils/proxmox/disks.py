"""A VM's disks as options. Sending `storage:20` twice allocates twice, so a disk that exists is sent by its volume."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ..changes import Change, Kind
from ..errors import KilnError
from ..sizes import GIB, format_size
from . import properties
from .properties import Drive
from .seeds import SEED_SLOT
from .vm import Vm
from .wanted import ROOT, Disk, Wanted, serial

_SLOT_COUNTS = {"scsi": 31, "virtio": 16, "sata": 6, "net": 32, "hostpci": 16, "usb": 14}
_IMPLIED = {"cache": "none", "discard": "ignore", "ssd": "0", "backup": "1"}


@dataclass
class DiskPlan:
    options: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)  # By slot.
    grow: dict[str, int] = field(default_factory=dict)  # Sizes by slot.
    destroy: list[str] = field(default_factory=list)  # Slots.
    changes: list[Change] = field(default_factory=list)  # Those that are not a changed option.
    asked: dict[str, dict[str, Any]] = field(default_factory=dict)  # For `Managed.disks`.


def free_slot(family: str, taken: Collection[str]) -> str:
    for index in range(_SLOT_COUNTS[family]):
        if f"{family}{index}" not in taken:
            return f"{family}{index}"
    raise KilnError(f"all {_SLOT_COUNTS[family]} {family} slots of the VM are in use")


def slots_by_name(vm: Vm) -> dict[str, str]:
    """Where the disks that Kiln made are."""
    by_serial = {drive.fields.get("serial"): slot for slot, drive in vm.drives.items() if drive.belongs_to(vm.vmid)}
    slots = {name: by_serial.get(serial(name)) for name in vm.managed.disks if name != ROOT}
    return {name: slot for name, slot in {ROOT: vm.managed.root, **slots}.items() if slot and slot in vm.drives}


def doomed_strangers(vm: Vm) -> list[str]:
    """The disks that Kiln did not make, but that Proxmox would delete with the VM."""
    ours = {*slots_by_name(vm).values(), *vm.managed.inherited, "efidisk0", "tpmstate0"}
    return [
        f"{slot} ({drive.volume})"
        for slot, drive in sorted(vm.drives.items())
        if slot not in ours and drive.belongs_to(vm.vmid) and not drive.is_cloudinit
    ]


def allocation(disk: Disk, slot: str, source: str | None = None) -> str:
    """The option that makes a new disk, blank or as a copy of `source`."""
    if not disk.storage or not (source or disk.size):
        raise KilnError(f"the new disk {disk.name} needs a storage and a size")
    gibibytes = 0 if source else f"{(disk.size or 0) / GIB:.10f}".rstrip("0").rstrip(".")
    return _option(f"{disk.storage}:{gibibytes}", {"import-from": source, "format": disk.format}, disk, slot)


def _option(volume: str, kept: dict[str, str | None], disk: Disk, slot: str) -> str:
    tuning = {
        "cache": disk.cache,
        "discard": "on" if disk.discard else "ignore",
        "ssd": properties.as_text(disk.ssd and not slot.startswith("virtio")),
        "backup": properties.as_text(disk.backup),
    }
    differing = {key: value for key, value in tuning.items() if value != (kept.get(key) or _IMPLIED[key])}
    fields = {**kept, **{key: None if value == _IMPLIED[key] else value for key, value in differing.items()}}
    return properties.join(volume, {**fields, **({} if disk.name == ROOT else {"serial": serial(disk.name)})})


def plan_disks(wanted: Wanted, vm: Vm) -> DiskPlan:
    """All but the making of the root disk, which belongs to creating and rebuilding."""
    slots = slots_by_name(vm)
    plan = DiskPlan(asked={name: vm.managed.disks[name] for name in slots if name in vm.managed.disks})
    for disk in (*([wanted.root] if wanted.root else []), *wanted.disks):
        slot = slots.get(disk.name)
        if disk.state == "absent":
            if slot:
                plan.destroy.append(slot)
                plan.changes.append(Change(f"disk {disk.name}", vm.drives[slot].volume, "absent"))
                del plan.asked[disk.name]
            continue
        if slot:
            _compare(plan, disk, slot, vm)
        elif disk.name != ROOT:
            slot = free_slot(disk.bus or "scsi", {*vm.config, *vm.options, *plan.options, vm.managed.root, SEED_SLOT})
            plan.options[slot] = allocation(disk, slot)
        plan.labels[slot or vm.managed.root] = f"disk {disk.name}"
        plan.asked[disk.name] = {"storage": disk.storage, "size": disk.size}
    return plan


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
    if disk.storage not in (None, drive.storage, asked.get("storage")):
        advice = f"move it with `qm disk move {vm.vmid} {slot} {disk.storage} --delete`, or restore the setting"
        plan.changes.append(_refusal(f"{label} storage", drive.storage, str(disk.storage), advice))
    if disk.bus not in (None, properties.family(slot)):
        advice = "the guest would not find its disk; restore the setting"
        plan.changes.append(_refusal(f"{label} bus", properties.family(slot), str(disk.bus), advice))


def _refusal(field: str, before: str, after: str, advice: str) -> Change:
    return Change(field, before, after, Kind.REFUSED, advice=advice)


def root_storage(wanted: Wanted, vm: Vm) -> str:
    """Where the small volumes go: EFI variables, TPM state and the cloud-init drive."""
    root = vm.drives.get(vm.managed.root, Drive("", {}))
    return root.storage or (wanted.root and wanted.root.storage) or ""
