"""Putting the mark on someone's VM, and taking it off. Pure: the module and the controller's plan both call it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..changes import Change, Kind
from ..sizes import MIB
from . import notes, properties
from .api import UNLOCK_ADVICE
from .compare import Files, Update, compare
from .disks import place_of
from .layout import describe
from .names import Listing
from .properties import Drive
from .vm import Vm
from .wanted import ROOT, Disk, Wanted, serial

STATES = ("adopted", "released")

_NO_FILES = Files(Listing(), lambda volume: False)


def refusal(vm: Vm) -> str:
    """Why a VM that lacks the owner's mark cannot get it, and what to do."""
    if vm.template:
        return f"VM {vm.vmid} is a template; name it in vm_image instead"
    if notes.subject(vm.config.get("description", "")) == str(vm.vmid):
        cluster = vm.mark.details.get("cluster") if vm.mark else None
        return (
            f"VM {vm.vmid} bears the mark of {f'the cluster {cluster}' if cluster else 'another owner'}; release it "
            "with that one's secrets, or delete the comment at the end of its notes"
        )
    if lock := vm.config.get("lock"):
        return f"VM {vm.vmid} is locked ({lock}); wait for that to end or, {UNLOCK_ADVICE}"
    return _root_doubt(vm)


def _root_doubt(vm: Vm) -> str:
    """`replace` destroys the root disk, so it is never a guess. bpg's default order has scsi0 and then virtio0."""
    if not vm.disk_slots:
        return f"VM {vm.vmid} has no disk; attach its root disk"
    listed = [slot for slot in vm.disk_slots if slot in (*vm.boot_order, vm.options.get("bootdisk"))]
    rivals = listed or vm.disk_slots
    if len({properties.family(slot) for slot in rivals}) == 1:
        return ""
    advice = f"name the root disk alone, with `qm set {vm.vmid} --boot order=SLOT`"
    return f"VM {vm.vmid} may boot from any of {', '.join(rivals)}; {advice}"


def own_disks(vm: Vm) -> dict[str, Drive]:
    """Its disks by slot, apart from the root disk and those that are another VM's or the node's."""
    slots = sorted(vm.disk_slots[1:], key=properties.slot_order)
    return {slot: vm.drives[slot] for slot in slots if vm.drives[slot].belongs_to(vm.vmid)}


def whole_size(drive: Drive) -> int:
    """The largest size that can be asked for without growing it."""
    return int(drive.size // MIB * MIB)


def plan(wanted: Wanted, vm: Vm | None) -> Update:
    """The one write, if any, that adopts or releases the VM."""
    if wanted.state == "released":
        return _release(wanted, vm) if vm else Update()
    if vm and vm.is_owned_by(wanted.owner):
        return Update()
    if vm is None or vm.name != wanted.name:
        return _refused(f"there is no VM {wanted.vmid} of that name")
    if advice := refusal(vm):
        return _refused(advice)
    after = adopted(wanted, vm)
    refusals = [change for change in differences(wanted, after) if change.kind is Kind.REFUSED]
    options = {key: after.config[key] for key in ("tags", "description")}
    return Update(refusals or [Change("mark", "none", "ours")], options)


def differences(wanted: Wanted, vm: Vm) -> list[Change]:
    """What converging the adopted VM would change."""
    return compare(wanted, vm, None, _NO_FILES).changes


def _refused(advice: str) -> Update:
    return Update([Change("mark", "none", "ours", Kind.REFUSED, advice=advice)])


def adopted(wanted: Wanted, vm: Vm) -> Vm:
    """The VM with its tag and its mark."""
    tags = properties.split_list(vm.config.get("tags"))
    tags = tags if wanted.owner_tag in map(str.lower, tags) else sorted([*tags, wanted.owner_tag])
    description = describe(replace(wanted, description=None), vm, _first_managed(wanted, vm))
    marked = replace(vm, config={**vm.config, "tags": ";".join(tags), "description": description})
    update = compare(replace(wanted, state="present"), marked, None, _NO_FILES)
    if [change.field for change in update.changes if change.acts] == ["mark"]:
        # The VM is as wanted, so it gets the very mark that converging would write.
        return replace(marked, config={**marked.config, "description": update.options["description"]})
    return marked


def _first_managed(wanted: Wanted, vm: Vm) -> notes.Managed:
    root, slots = vm.disk_slots[0], _match_disks(wanted, vm)
    serials = [drive.fields.get("serial") for drive in vm.drives.values()]
    asked: dict[str, dict[str, Any]] = {
        name: {"storage": vm.drives[slot].storage, "size": whole_size(vm.drives[slot])}
        for name, slot in {ROOT: root, **slots}.items()
    }
    if wanted.root and wanted.template and not wanted.full_clone:
        asked[ROOT]["storage"] = wanted.root.storage  # A linked clone is on its template's, whatever was asked for.
    return notes.Managed(
        root=root,
        generation=wanted.generation or 0,
        adopted=True,
        foreign=True,
        disks=asked,
        taken={
            name: place_of(vm, slot)
            for name, slot in slots.items()
            if vm.drives[slot].fields.get("serial") != serial(name) or serials.count(serial(name)) > 1
        },
        nics=_match_nics(wanted, vm),
        devices=_match_devices(wanted, vm),
        tags=[wanted.owner_tag],
    )


def _match_disks(wanted: Wanted, vm: Vm) -> dict[str, str]:
    """Slots by name: the disk with that serial, else the one in the slot of that name, else the first of its size."""
    tests: tuple[Callable[[Disk, str, Drive], bool], ...] = (
        lambda disk, slot, drive: drive.fields.get("serial") == serial(disk.name),
        lambda disk, slot, drive: slot == disk.name,
        lambda disk, slot, drive: disk.size == whole_size(drive) and disk.bus in (None, properties.family(slot)),
    )
    free, slots = own_disks(vm), dict[str, str]()
    for fits in tests:
        for disk in wanted.disks:
            slot = next((slot for slot, drive in free.items() if fits(disk, slot, drive)), None)
            if slot and disk.state == "present" and disk.name not in slots:
                slots[disk.name] = slot
                del free[slot]
    return slots


def _match_nics(wanted: Wanted, vm: Vm) -> dict[str, str]:
    """By MAC. Those without one take the rest in order."""
    by_mac = {fields.get("macaddr"): slot for slot, fields in vm.nics.items()}
    nics = wanted.nics or ()
    slots = {nic.name: by_mac[nic.mac.upper()] for nic in nics if nic.mac and nic.mac.upper() in by_mac}
    rest = (slot for slot in vm.nics if slot not in slots.values())
    return {**slots, **dict(zip((nic.name for nic in nics if not nic.mac), rest))}


def _match_devices(wanted: Wanted, vm: Vm) -> dict[str, str]:
    slots: dict[str, str] = {}
    for device in wanted.devices or ():
        for slot in sorted(vm.options.keys() - slots.values(), key=properties.slot_order):
            mapping = properties.parse(vm.options[slot]).get("mapping")
            if (properties.family(slot), mapping) == (device.family, device.mapping):
                slots.setdefault(device.name, slot)
    return slots


def _release(wanted: Wanted, vm: Vm) -> Update:
    tags = [tag for tag in properties.split_list(vm.config.get("tags")) if tag.lower() != wanted.owner_tag]
    options = {"tags": ";".join(tags), "description": vm.text}
    return Update([Change("mark", "ours", "none")], options)
