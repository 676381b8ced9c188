"""The options that a VM should have. What exists keeps its slot, its MAC and the settings that Kiln has none for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from . import cloudinit, names, notes, properties, seeds, tuning
from .disks import DiskPlan, free_slot, plan_disks, root_storage
from .names import Listing
from .notes import Managed
from .seeds import SEED_SLOT, Delivery
from .vm import Vm
from .wanted import Device, Disk, Nic, Wanted

INSTALLER_SLOT = "ide2"
SINGLE_CONTROLLER = "virtio-scsi-single"  # The only one that gives a SCSI disk an I/O thread.
# Proxmox's own defaults are for old guests: an emulated LSI controller, and a CPU that current kernels refuse.
DEFAULTS = {"ostype": "l26", "cpu": "host", "scsihw": "virtio-scsi-pci", "serial0": "socket"}


@dataclass
class Layout:
    disks: DiskPlan
    managed: Managed
    options: dict[str, str] = field(default_factory=dict)  # An empty value removes the option.
    labels: dict[str, str] = field(default_factory=dict)  # What users call an option.
    parts: dict[str, Disk | Nic | Device] = field(default_factory=dict)  # By slot.
    held: dict[str, str] = field(default_factory=dict)  # The options that wait for a rebuild.


def lay_out(wanted: Wanted, vm: Vm, seed: Delivery | None, files: Listing) -> Layout:
    disks = plan_disks(wanted, vm)
    managed = replace(vm.managed, disks=disks.asked, taken=disks.taken, seeded=vm.managed.seeded or seed is not None)
    if (wanted.generation or 0) > managed.generation:
        source = wanted.image or wanted.iso or ""
        managed = replace(
            managed, generation=wanted.generation or 0, source=source, seeded=seed is not None, foreign=False
        )
    layout = Layout(disks, managed, labels={**disks.labels, SEED_SLOT: "seed", INSTALLER_SLOT: "installer"})
    if managed.protected_by_template:
        layout.options["protection"] = ""
        layout.managed = replace(layout.managed, protected_by_template=False)
    if wanted.description is not None:
        layout.managed = replace(layout.managed, described=bool(wanted.description))
    layout.parts.update(disks.parts)
    passed = _pass_through(layout, wanted, vm)
    if vm.managed.foreign and not managed.foreign:
        _take_over_booting(layout, vm)
    layout.options.update({"name": wanted.name, **wanted.settings, **disks.options})
    _tags(layout, wanted, vm)
    _nics(layout, wanted, vm)
    _devices(layout, wanted, vm)
    _tune(layout, vm)
    _firmware(layout, wanted, vm)
    if not managed.foreign:
        _first_boot(layout, wanted, vm, seed)
        _boot(layout, wanted, vm, files)
    layout.options.update(passed)
    if managed.foreign:
        _hold_first_boot(layout, vm)
    layout.options["description"] = describe(wanted, vm, layout.managed)
    return layout


def describe(wanted: Wanted, vm: Vm, managed: Managed) -> str:
    text = vm.text if wanted.description is None else wanted.description
    details = vm.mark.details if wanted.mark is None and vm.mark else wanted.mark or {}
    return notes.write(text, notes.marked(wanted.owner, vm.vmid, details, managed))


def _pass_through(layout: Layout, wanted: Wanted, vm: Vm) -> dict[str, str]:
    """The options that win over all others. One that has left goes back to what it displaced, or to Kiln's default."""
    disks = {**layout.disks.parts, **({vm.managed.root: wanted.root} if wanted.root else {})}
    threaded = any(disk.iothread and properties.family(slot) == "scsi" for slot, disk in disks.items())
    implied = {"scsihw": SINGLE_CONTROLLER} if threaded and "scsihw" not in wanted.settings else {}
    if wanted.options is None:
        return implied
    passed, managed = {**implied, **wanted.options}, vm.managed
    layout.options.update({key: managed.displaced.get(key, DEFAULTS.get(key, "")) for key in managed.options})
    before = {key: vm.options[key] for key in passed.keys() - managed.options if _can_return(key, wanted, vm)}
    displaced = {key: value for key, value in {**managed.displaced, **before}.items() if key in passed}
    layout.managed = replace(layout.managed, options=sorted(passed), displaced=displaced)
    return passed


def _can_return(key: str, wanted: Wanted, vm: Vm) -> bool:
    """A volume may be gone by then, cloud-init's settings may be secret, and a template's protection is its own."""
    is_plain = not (properties.DRIVE_KEY.fullmatch(key) or properties.family(key) in cloudinit.FAMILIES)
    return is_plain and key in vm.options and key not in (*wanted.settings, "protection")


def _take_over_booting(layout: Layout, vm: Vm) -> None:
    """For the first root disk that Kiln gives an adopted VM. Cloud kernels see a SCSI seed only through virtio."""
    layout.options.update({key: "" for key in vm.options if cloudinit.is_setting(key)})
    if not {**vm.options, **layout.options}.get("scsihw", "").startswith("virtio"):
        layout.options["scsihw"] = DEFAULTS["scsihw"]


def _hold_first_boot(layout: Layout, vm: Vm) -> None:
    """Keep from someone else's guest whatever would make it run its first boot again."""
    layout.held = {key: layout.options.pop(key) for key in cloudinit.renewing(vm, layout.options)}
    staying = {name: slot for name, slot in vm.managed.nics.items() if layout.held.get(slot) == ""}
    layout.managed = replace(layout.managed, nics={**staying, **layout.managed.nics})


def _tune(layout: Layout, vm: Vm) -> None:
    given = {slot: keys for slot, keys in vm.managed.tuned.items() if layout.options.get(slot, vm.options.get(slot))}
    for slot, part in layout.parts.items():
        wished = tuning.wishes(part)
        layout.options[slot] = tuning.tuned(layout.options[slot], wished, given.get(slot, ()))
        given[slot] = sorted(wished)
    layout.managed = replace(layout.managed, tuned={slot: keys for slot, keys in given.items() if keys})


def _tags(layout: Layout, wanted: Wanted, vm: Vm) -> None:
    ours = sorted({*(vm.managed.tags if wanted.tags is None else wanted.tags), wanted.owner_tag})
    theirs = [
        tag for tag in properties.split_list(vm.options.get("tags")) if tag.lower() not in (*ours, *vm.managed.tags)
    ]
    layout.options["tags"] = ";".join(sorted([*ours, *theirs]))
    layout.managed = replace(layout.managed, tags=ours)


def _nics(layout: Layout, wanted: Wanted, vm: Vm) -> None:
    if wanted.nics is None:
        return
    existing, foreign = vm.nics, layout.managed.foreign
    # In a slot with an ipconfig, a new NIC would become part of Proxmox's cloud-init data.
    addressed = [key.replace("ipconfig", "net") for key in vm.options if foreign]
    by_mac = {fields.get("macaddr"): slot for slot, fields in existing.items()}
    slots = {nic.name: vm.managed.nics[nic.name] for nic in wanted.nics if nic.name in vm.managed.nics}
    for nic in wanted.nics:
        if nic.name not in slots:
            renamed = by_mac.get(nic.mac.upper()) if nic.mac else None
            slots[nic.name] = renamed or free_slot("net", {*vm.config, *existing, *addressed, *slots.values()})
    for name, slot in vm.managed.nics.items():
        layout.options[slot], layout.labels[slot] = "", f"NIC {name}"
        if not foreign:
            layout.options[cloudinit.ipconfig_of(slot)] = ""
    for nic in wanted.nics:
        slot = slots[nic.name]
        addresses = {"ip": nic.ip, "gw": nic.gateway, "ip6": nic.ip6, "gw6": nic.gateway6}
        layout.options[slot] = _nic_option(nic, existing.get(slot, {}), adopted=vm.managed.adopted)
        if any(addresses.values()) or not foreign:
            layout.options[cloudinit.ipconfig_of(slot)] = properties.join(None, addresses)
        layout.labels[slot], layout.parts[slot] = f"NIC {nic.name}", nic
    layout.managed = replace(layout.managed, nics=slots)


def _nic_option(nic: Nic, existing: Mapping[str, str], *, adopted: bool) -> str:
    # A NIC that is sent without a MAC gets a new one.
    mac = nic.mac.upper() if nic.mac else existing.get("macaddr")
    firewall = "1" if nic.firewall else "0" if existing.get("firewall") == "0" else None
    mtu = nic.mtu or ("1" if adopted and existing.get("mtu") == "1" else None)  # 1 stands for the bridge's.
    ours = {"model": None, "macaddr": None, "bridge": nic.bridge, "tag": nic.vlan, "mtu": mtu, "firewall": firewall}
    return properties.join(f"{nic.model}={mac}" if mac else nic.model, {**existing, **ours})


def _devices(layout: Layout, wanted: Wanted, vm: Vm) -> None:
    if wanted.devices is None:
        return
    layout.options.update(dict.fromkeys(vm.managed.devices.values(), ""))
    slots: dict[str, str] = {}
    for device in wanted.devices:
        slot = vm.managed.devices.get(device.name, "")
        if properties.family(slot) != device.family:
            # An option that names the same mapping describes this very device.
            given = (wanted.options or {}).items()
            others = [key for key, text in given if properties.parse(text).get("mapping") != device.mapping]
            taken = {*vm.config, *vm.options, *vm.managed.devices.values(), *slots.values(), *others}
            slot = free_slot(device.family, taken)
        slots[device.name] = slot
        kept = properties.parse(vm.options.get(slot, ""))
        layout.options[slot] = properties.join(None, {**kept, "mapping": device.mapping})
        layout.labels[slot], layout.parts[slot] = f"device {device.name}", device
    layout.managed = replace(layout.managed, devices=slots)


def _firmware(layout: Layout, wanted: Wanted, vm: Vm) -> None:
    storage = root_storage(wanted, vm)
    does_without = layout.managed.foreign and vm.options.get("bios") == "ovmf"
    if wanted.settings.get("bios") == "ovmf" and "efidisk0" not in vm.options and not does_without:
        layout.options["efidisk0"] = f"{storage}:1,efitype=4m,pre-enrolled-keys={1 if wanted.secure_boot else 0}"
    if wanted.tpm and "tpmstate0" not in vm.options:
        layout.options["tpmstate0"] = f"{storage}:1,version=v2.0"


def _first_boot(layout: Layout, wanted: Wanted, vm: Vm, seed: Delivery | None) -> None:
    storage = root_storage(wanted, vm)
    given = [key for key, value in {**layout.options, **(wanted.options or {})}.items() if value]
    if seed:
        layout.options.update(seeds.attachment(seed, vm, storage))
    elif not layout.managed.seeded and seeds.attached(vm, wanted.owner):
        layout.options.update({SEED_SLOT: "", "cicustom": ""})
    elif not layout.managed.seeded and any(properties.family(key) in cloudinit.FAMILIES for key in given):
        layout.options.update(seeds.cloudinit_drive(vm, storage))


def _boot(layout: Layout, wanted: Wanted, vm: Vm, files: Listing) -> None:
    """The disk comes first: an installer that is booted again after installing halts, or installs again."""
    if wanted.root is None:
        return
    installer = vm.drives.get(INSTALLER_SLOT)
    is_lost = installer and names.is_owned(installer.volume, wanted.owner) and installer.volume not in files
    is_ejected = installer is None or (wanted.move and installer.volume == "none")
    if wanted.iso and (is_ejected or is_lost or layout.managed.generation != vm.managed.generation):
        layout.options[INSTALLER_SLOT] = f"{files.newest(wanted.iso) or wanted.iso},media=cdrom"
    elif is_lost:
        layout.options[INSTALLER_SLOT] = "none,media=cdrom"  # A VM does not start with a missing ISO.
    # Proxmox adds each new CD drive to the order, so they are all listed from the start.
    options = {**vm.options, **layout.options}
    cdroms = [slot for slot in (INSTALLER_SLOT, SEED_SLOT) if _is_plain_cdrom(options.get(slot, ""))]
    if layout.managed.root in options:
        others = [slot for slot in vm.boot_order if options.get(slot)]
        layout.options["boot"] = "order=" + ";".join(dict.fromkeys([layout.managed.root, *cdroms, *others]))


def _is_plain_cdrom(text: str) -> bool:
    drive = properties.Drive.parse(text)
    return drive.is_cdrom and not drive.is_cloudinit
