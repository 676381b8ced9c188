"""The difference between a VM and what is wanted of it. Pure: the module and the controller's plan both call it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..changes import Change, Kind, creation, deletion
from ..sizes import MIB, format_size
from . import notes, properties, seeds
from .disks import against_deleting, refuse_blanks, shared, slots_by_name, strangers
from .layout import INSTALLER_SLOT, Layout, lay_out
from .names import Listing
from .properties import DRIVE_KEY, Drive
from .seeds import Delivery
from .vm import Vm
from .wanted import Wanted

# Proxmox leaves out what was never set.
_IMPLIED = {"agent": "0", "bios": "seabios", "cores": "1", "memory": "512", "onboot": "0", "sockets": "1"}
# These may vary with Proxmox's version or the guest's type, so Kiln spells them out on its own VMs.
_IMPLIED_IF_ADOPTED = {"cpu": "kvm64", "vga": "std"}
_REPLUG = ("model", "macaddr", "mtu", "queues")
_AT_ONCE = re.compile(
    r"name|description|tags|onboot|protection|startup|shares|cpulimit|cpuunits|tablet|migrate_\w+|vmstatestorage"
    r"|ci[a-z]+|ipconfig\d+|nameserver|searchdomain|sshkeys"
)


@dataclass(frozen=True)
class Files:
    """The ISOs, images and snippets on a VM's node."""

    created: Listing
    is_borrowed: Callable[[str], bool]  # Whether someone else's VM, such as a clone of ours, has it attached.

    def hold(self, volumes: Iterable[str]) -> bool:
        return all(volume in self.created for volume in volumes)


@dataclass
class Update:
    """The changes, and the writes that make them."""

    changes: list[Change] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)  # An empty value removes the option.
    grow: dict[str, int] = field(default_factory=dict)
    destroy: list[str] = field(default_factory=list)  # The slots of disks.
    old_files: list[str] = field(default_factory=list)
    pool: str | None = None
    ha: bool | None = None
    stop: bool = False  # Before the other writes.
    start: bool = False  # After them.


def is_rebuild(wanted: Wanted, vm: Vm) -> bool:
    return wanted.state not in ("staged", "absent") and (wanted.generation or 0) > vm.managed.generation


def changes_of(wanted: Wanted, vm: Vm | None, files: Files) -> list[Change]:
    """What a run does to a VM that may not exist."""
    if wanted.state == "absent":
        return _removal(vm) if vm else []
    if vm is None and wanted.state == "staged":
        return []
    if vm is None:
        source = wanted.template or wanted.image or wanted.iso or "a blank disk"
        return [creation("VM", f"{wanted.state} on {wanted.node}, from {source}")]
    if (wanted.generation or 0) > vm.managed.generation and (refusals := _against_rebuilding(wanted, vm)):
        return refusals
    seed = seeds.delivery(wanted, vm)
    if wanted.state == "staged":
        return [creation("next seed")] if seed and not files.hold(seed.volumes) else []
    if is_rebuild(wanted, vm):
        kept = {key: value for key, value in vm.options.items() if key not in rebuilt_slots(wanted, vm)}
        rest = compare(wanted, replace(vm, config=kept, pending={}, running=False), seed, files).changes
        return [Change("disk root", f"generation {vm.managed.generation}", f"generation {wanted.generation}"), *rest]
    return compare(wanted, vm, seed, files).changes


def rebuilt_slots(wanted: Wanted, vm: Vm) -> list[str]:
    """The disks that a rebuild destroys. The EFI variables go too, since Secure Boot's keys are among them."""
    slots = [vm.managed.root, *(["efidisk0"] if wanted.settings.get("bios") == "ovmf" else [])]
    if vm.managed.foreign:
        # Any of someone else's CDs may be a seed, and the guest would read it beside Kiln's. Their ISOs stay.
        slots += [slot for slot, drive in vm.drives.items() if drive.is_cdrom and slot not in (wanted.options or ())]
    return [slot for slot in slots if slot in vm.options]


def _slots_in_the_way(wanted: Wanted, vm: Vm) -> str:
    needed = {seeds.SEED_SLOT: wanted.seed and "the seed", INSTALLER_SLOT: wanted.iso and "the installer"}
    taken = (f"{what} needs {slot}" for slot, what in needed.items() if what and slot in vm.disk_slots)
    return next((f"{need}, which holds a disk; move that to another slot" for need in taken), "")


def _against_rebuilding(wanted: Wanted, vm: Vm) -> list[Change]:
    if advice := _protection(vm) or against_deleting(vm, rebuilt_slots(wanted, vm)) or _slots_in_the_way(wanted, vm):
        return [Change("disk root", "as it is", "replaced", Kind.REFUSED, advice=advice)]
    return refuse_blanks(wanted, vm)


def _removal(vm: Vm) -> list[Change]:
    if doomed := [f"{slot} ({drive.volume})" for slot, drive in strangers(vm)]:
        advice = (
            f"Proxmox would also delete {', '.join(doomed)}, which Kiln did not make or someone detached; "
            f"give it to another VM with `qm disk move {vm.vmid} SLOT --target-vmid ID`, or remove it"
        )
    else:
        advice = _protection(vm) or shared(vm, vm.drives)
    if advice:
        return [Change("VM", "present", "absent", Kind.REFUSED, advice=advice)]
    named = {slot: name for name, slot in slots_by_name(vm).items()}
    going = {slot: drive for slot, drive in vm.drives.items() if drive.belongs_to(vm.vmid) and not drive.is_cloudinit}
    return [
        deletion("VM"),
        *(
            deletion(f"disk {named.get(slot, slot)}", f"{format_size(drive.size)} at {drive.volume}")
            for slot, drive in sorted(going.items())
        ),
    ]


def _protection(vm: Vm) -> str:
    is_protected = vm.config.get("protection") == "1" and not vm.managed.protected_by_template
    return f"the VM is protected; run `qm set {vm.vmid} --protection 0`" if is_protected else ""


def compare(wanted: Wanted, vm: Vm, seed: Delivery | None, files: Files) -> Update:
    layout = lay_out(wanted, vm, seed, files.created)
    update = Update(list(layout.disks.changes), grow=layout.disks.grow, destroy=layout.disks.destroy)
    update.stop = (vm.running or vm.is_kept_up) and wanted.state in ("stopped", "restarted")
    stays_up = vm.running and not update.stop
    _compare_identity(update, wanted, vm, layout)
    _compare_options(update, vm, layout, stays_up)
    _compare_files(update, wanted, vm, seed, files, layout)
    _compare_power(update, wanted, vm)
    return update


def _compare_identity(update: Update, wanted: Wanted, vm: Vm, layout: Layout) -> None:
    if wanted.vmid not in (None, vm.vmid):
        advice = "a VM keeps its id; restore the setting"
        update.changes.append(Change("VMID", str(vm.vmid), str(wanted.vmid), Kind.REFUSED, advice=advice))
    if (length := len(layout.options["description"])) > notes.MAX_LENGTH:
        advice = f"shorten it by {length - notes.MAX_LENGTH} characters"
        update.changes.append(Change("description", "as it is", "too long", Kind.REFUSED, advice=advice))
    efi = vm.drives.get("efidisk0")
    if wanted.secure_boot and efi and efi.fields.get("pre-enrolled-keys") != "1":
        update.changes.append(Change("EFI disk", "no keys", "Secure Boot's keys", Kind.REBUILD))
    if wanted.move and wanted.node != vm.node:
        update.changes.append(Change("node", vm.node, wanted.node))
    if wanted.ha not in (None, bool(vm.ha)):
        update.ha = wanted.ha
        update.changes.append(Change("HA", *(("off", "on") if wanted.ha else ("on", "off"))))
    if wanted.pool not in (None, vm.pool):
        update.pool = wanted.pool
        update.changes.append(Change("pool", vm.pool or "none", str(wanted.pool)))


def _compare_options(update: Update, vm: Vm, layout: Layout, stays_up: bool) -> None:
    present = {**_IMPLIED_IF_ADOPTED, **vm.options} if vm.managed.adopted else vm.options
    update.options = {key: value for key, value in layout.options.items() if _differs(key, value, present)}
    for key, value in layout.held.items():
        advice = "Proxmox's cloud-init drive would change, and the guest would run its first boot again"
        shown = _shown(key, vm.options.get(key)), _shown(key, value)
        update.changes.append(Change(layout.labels.get(key, key), *shown, Kind.REBUILD, advice=advice))
    for key, value in update.options.items():
        if key == "description":
            update.changes += _description_changes(vm, value)
            continue
        waits = stays_up and _differs(key, value, vm.config) and not _is_live(key, value, vm.config)
        label = layout.labels.get(key, key)
        shown = _shown(key, vm.options.get(key)), _shown(key, value)
        # Proxmox takes a new WWN as if it were live, and keeps no record that the guest still has the old one.
        is_unseen = stays_up and not waits and key in vm.drives and _wwn(value) != _wwn(vm.options[key])
        advice = "the guest sees the WWN after its next start" if is_unseen else ""
        update.changes.append(Change(label, *shown, Kind.RESTART if waits else Kind.LIVE, advice=advice))
    # A pending drive remembers its size, and would bring the old one back unless it is sent again after growing.
    for slot in update.grow.keys() & vm.pending.keys():
        update.options[slot] = Drive.parse(layout.options[slot]).without_size
    for key, pending in vm.pending.items():
        if stays_up and key not in update.options:
            shown = _shown(key, vm.config.get(key)), _shown(key, pending)
            update.changes.append(Change(layout.labels.get(key, key), *shown, Kind.RESTART, stored=True))


def _wwn(drive: str) -> str | None:
    return Drive.parse(drive).fields.get("wwn")


def _differs(key: str, value: str, options: Mapping[str, str]) -> bool:
    if not value or key == "cipassword":  # A password reads back as asterisks.
        return bool(value) != (key in options)
    if key == "description":
        return notes.read(value) != notes.read(options.get(key, ""))
    present = options.get(key, _IMPLIED.get(key))
    return present is None or not properties.same(key, value, present)


def _description_changes(vm: Vm, description: str) -> list[Change]:
    before, after = vm.text, notes.read(description)[0]
    if before != after:
        return [Change("description", repr(before), repr(after))]
    return [Change("mark", "as it was", "updated")]


def _shown(key: str, value: str | None) -> str:
    if not value:
        return _IMPLIED.get(key, "none")
    if key == "memory" and value.isdigit():
        return format_size(int(value) * MIB)
    return "(hidden)" if key == "cipassword" else value


def _is_live(key: str, value: str, config: Mapping[str, str]) -> bool:
    """Whether Proxmox applies the change to a running VM."""
    hotplug = config.get("hotplug", "1")
    features = properties.split_list("network,disk,usb" if hotplug == "1" else hotplug)
    family, old = properties.family(key), config.get(key, "")
    if family == "net":
        before, after = properties.parse_nic(old), properties.parse_nic(value)
        return "network" in features or all(before.get(part) == after.get(part) for part in _REPLUG)
    if DRIVE_KEY.fullmatch(key):
        return _drive_is_live(family, old, value, "disk" in features)
    if key == "balloon":
        return (old == "0") == (value == "0")
    return _AT_ONCE.fullmatch(key) is not None or (family in ("usb", "memory") and family in features)


def _drive_is_live(bus: str, old: str, new: str, can_plug: bool) -> bool:
    if not (old and new):
        return can_plug and bus in ("scsi", "virtio")
    before, after = Drive.parse(old), Drive.parse(new)
    return before.is_cdrom or all(
        before.fields.get(key) == after.fields.get(key) for key in ("cache", "discard", "ssd", "iothread")
    )


def _compare_files(update: Update, wanted: Wanted, vm: Vm, seed: Delivery | None, files: Files, layout: Layout) -> None:
    if seed and not {seeds.SEED_SLOT, "cicustom"} & set(update.options) and not files.hold(seed.volumes):
        update.changes.append(Change("seed", "deleted", "restored"))
    after = replace(vm, pending={**vm.pending, **{key: value or None for key, value in update.options.items()}})
    old = seeds.superseded(vm, wanted.owner, files.created, after.files, layout.managed.generation)
    update.old_files = [volume for volume in old if not files.is_borrowed(volume)]
    update.changes += [deletion(f"old seed {volume}") for volume in update.old_files]


def _compare_power(update: Update, wanted: Wanted, vm: Vm) -> None:
    update.start = wanted.state == "restarted" or (wanted.state == "running" and not vm.running)
    if wanted.root and vm.managed.root not in vm.options and not is_rebuild(wanted, vm):
        advice = f"attach it as {vm.managed.root} again, or replace it"
        update.changes.append(Change("disk root", "detached", "present", Kind.REBUILD, advice=advice))
        update.start = False
    if update.stop or update.start:
        after = "restarted" if update.stop and update.start else "running" if update.start else "stopped"
        update.changes.append(Change("power", "running" if vm.running else "stopped", after))
