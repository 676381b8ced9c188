"""What a plan amounts to, in terms that hold for every hypervisor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...module_utils.changes import ABSENT, Change, Kind
from ...module_utils.images.source import printable
from ...module_utils.sizes import format_size
from ..inventory.specs import ImageSpec, NicSpec, NodeSpec
from ..model.run import Run
from ..model.survey import Footprint, StoredDisk, Survey
from ..providers.backend import Intent, Order

_BESIDE_TEMPLATE = "the template's storage"


@dataclass
class Preview:
    """The sum of a run's plans so far. Machines and hypervisors go by their names in the inventory."""

    creating: set[str] = field(default_factory=set)
    changing: set[str] = field(default_factory=set)
    deleting: set[str] = field(default_factory=set)
    addons: set[str] = field(default_factory=set)  # The manifests and charts that change.
    # By hypervisor and VM name, for each VM that will differ from the survey. None if it goes.
    footprints: dict[tuple[str, str], Footprint | None] = field(default_factory=dict)


def add_to_preview(run: Run, orders: Sequence[Order], changes: Mapping[str, Sequence[Change]]) -> None:
    preview = run.part(Preview)
    preview.changing |= {name for name, listed in changes.items() if any(each.kind is Kind.LIVE for each in listed)}
    for order in orders:
        if (home := home_of(run, order)) is None or order.name not in changes:
            continue
        if order.intent is Intent.DELETE:
            preview.deleting.add(order.name)
            preview.footprints[home, order.vm_name] = None
        elif order.spec:
            preview.creating |= set() if order.found or order.intent is Intent.ADOPT else {order.name}
            preview.footprints[home, order.vm_name] = _footprint(order, order.spec, run.surveys[home])


def describe_new_vms(run: Run, orders: Sequence[Order], changes: dict[str, list[Change]]) -> None:
    """Put one full description in place of the parts that a back end lists as new."""
    for order in orders:
        spec, is_new = order.spec, order.found is None and order.intent is not Intent.ADOPT
        if spec and is_new and not spec.bare and order.name in changes and (home := home_of(run, order)):
            details = tuple(_details(spec, _footprint(order, spec, run.surveys[home])))
            whole = Change("VM", ABSENT, f"{spec.state} on {home}", details=details)
            changes[order.name] = [whole, *(change for change in changes[order.name] if change.before != ABSENT)]


def home_of(run: Run, order: Order) -> str | None:
    """The hypervisor that gets the order."""
    return order.target or (order.found.hypervisor if order.found else run.machines[order.name].hypervisor)


def _footprint(order: Order, spec: NodeSpec, survey: Survey) -> Footprint:
    """A disk that exists stays where it is, even if it has left the inventory, and never shrinks."""
    present = order.found.footprint.disks if order.found else {}
    disks = {name: disk for name, disk in present.items() if name not in order.prune_disks}
    for wanted in (spec.root_disk, *spec.extra_disks):
        is_linked = wanted is spec.root_disk and spec.image.template and not spec.image.full_clone
        storage = _BESIDE_TEMPLATE if is_linked else wanted.storage or survey.default_storage
        disk = disks.get(wanted.name, StoredDisk(storage, 0))
        disks[wanted.name] = StoredDisk(disk.storage, max(disk.size, wanted.size))
    return Footprint(spec.cpus, spec.memory, disks) if spec.state == "running" else Footprint(disks=disks)


def _details(spec: NodeSpec, footprint: Footprint) -> Iterator[str]:
    yield f"cpus: {spec.cpus}"
    yield f"memory: {format_size(spec.memory)}"
    yield f"firmware: {spec.firmware}" + (" with Secure Boot" if spec.secure_boot else "")
    yield f"image: {_image(spec.image)}"
    yield from (f"disk {name}: {format_size(disk.size)} in {disk.storage}" for name, disk in footprint.disks.items())
    yield from (f"nic {nic.name}: {_nic(nic)}" for nic in spec.nics)
    yield from (f"device {device.name}: {device.pci or device.usb}" for device in spec.devices)


def _image(image: ImageSpec) -> str:
    if image.template:
        return f"a clone of {image.template}"
    return image.name or image.volume or printable(image.url or image.iso or "")


def _nic(nic: NicSpec) -> str:
    addresses = ", ".join(address for address in (nic.ip, nic.ip6, *nic.extra_ips) if address != "none") or "no address"
    vlan = nic.vlan or nic.guest_vlan
    return f"{addresses} on {nic.network or nic.bridge}" + (f", VLAN {vlan}" if vlan else "")
