"""Options that are sound alone, but not beside the rest of the VM. Pure: the module and the plan both ask."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from . import properties, seeds, tuning
from .creating import newborn
from .disks import slots_by_name
from .layout import INSTALLER_SLOT, SINGLE_CONTROLLER, Layout, lay_out
from .names import Listing
from .properties import Drive
from .vm import Vm
from .wanted import Device, Disk, Nic, Wanted


class Clash(NamedTuple):
    part: Disk | Nic | Device | None  # None for the options that pass through.
    message: str

    def __str__(self) -> str:
        return f"{self.part.name}: {self.message}" if self.part else self.message


def find_clashes(wanted: Wanted, vm: Vm | None, template: Vm | None) -> list[Clash]:
    """`template` matters only to a VM that does not exist yet."""
    current = vm or newborn(wanted, template)
    layout = lay_out(wanted, current, None, Listing())
    final = {key: value for key, value in {**current.options, **layout.options}.items() if value}
    of_options = [*_taken_slots(wanted, current, layout, exists=vm is not None), *_misfits(wanted, final, layout)]
    return [*_of_parts(layout, final), *(Clash(None, message) for message in of_options)]


def _of_parts(layout: Layout, final: Mapping[str, str]) -> Iterator[Clash]:
    for slot, part in layout.parts.items():
        if fault := tuning.fault(part, slot):
            yield Clash(part, fault)
        elif isinstance(part, Device) and part.pcie and not _is_q35(final):
            yield Clash(part, "pcie needs the machine type q35; change that, or remove pcie")
        elif isinstance(part, Disk) and part.iothread and "scsi" in slot and final.get("scsihw") != SINGLE_CONTROLLER:
            yield Clash(part, f"iothread needs scsihw: {SINGLE_CONTROLLER}; set that, or remove iothread")


def _taken_slots(wanted: Wanted, vm: Vm, layout: Layout, *, exists: bool) -> Iterator[str]:
    """An option may take one of Kiln's slots only to describe what is in it."""
    disks = {slot: f"the disk {name}" for name, slot in slots_by_name(vm).items()}
    holders = {
        **dict.fromkeys(vm.managed.inherited, "a disk of the template"),
        **({INSTALLER_SLOT: "the installer"} if wanted.iso else {}),
        **({seeds.SEED_SLOT: "the seed"} if layout.managed.seeded else {}),
        **disks,
    }
    for key, text in (wanted.options or {}).items():
        part = layout.parts.get(key)
        if key in holders and not (exists and key in vm.drives and vm.drives[key].volume == Drive.parse(text).volume):
            advice = "give that disk its own settings, or use a free slot" if key in disks else "use a free slot"
            yield f"the option {key} would replace {holders[key]}; {advice}"
        elif isinstance(part, Device) and properties.parse(text).get("mapping") != part.mapping:
            yield f"the option {key} would replace the device {part.name}; use a free slot"
        elif _has_snippets(wanted, vm) and (key == "cicustom" or (key == "citype" and text not in ("", "nocloud"))):
            yield f"the option {key} would keep the seed from the guest; remove it, and put its content in the seed"


def _has_snippets(wanted: Wanted, vm: Vm) -> bool:
    if wanted.seed:
        return wanted.seed.delivery == "snippets"
    return any(":snippets/" in volume for volume in seeds.attached(vm, wanted.owner))


def _misfits(wanted: Wanted, final: Mapping[str, str], layout: Layout) -> Iterator[str]:
    """What Proxmox refuses when the option is written, or only when the VM starts."""
    given = {key: text for key, text in (wanted.options or {}).items() if text}
    memory, cpus = properties.memory(final), properties.cpus(final)
    if int(given.get("balloon", 0)) > memory:
        yield f"the option balloon is more than the VM's {memory} MiB of memory; lower it"
    if int(given.get("vcpus", 0)) > cpus:
        yield f"the option vcpus is more than the VM's {cpus} CPUs; lower it"
    if "memory" in properties.split_list(given.get("hotplug")) and final.get("numa") != "1":
        yield "the option hotplug takes memory only with NUMA; add numa: true"
    if (port := properties.parse(given.get("vga", ""), "type").get("type", "")).startswith("serial") and not (
        port in final or port == "serial0"
    ):
        yield f"the option vga names the port {port}, which the VM lacks; add {port}: socket"
    devices = {*final, *([seeds.SEED_SLOT] if layout.managed.seeded else [])}
    for device in properties.split_list(properties.parse(given.get("boot", "")).get("order")):
        if device not in devices:
            yield f"the option boot names {device}, which the VM lacks; its root disk is {layout.managed.root}"
    for key, text in given.items():
        wants_q35 = properties.is_on(properties.parse(text).get("pcie", "")) or "viommu=intel" in text
        if wants_q35 and properties.family(key) in ("hostpci", "machine") and not _is_q35(final):
            yield f"the option {key} needs the machine type q35; add type=q35 to the option machine"


def _is_q35(options: Mapping[str, str]) -> bool:
    return "q35" in options.get("machine", "")
