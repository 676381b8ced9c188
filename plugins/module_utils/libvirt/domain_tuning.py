"""Device options that people also set by hand. One that is not given is left alone, unless Kiln had set it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

from ..errors import KilnError
from .domain_devices import owned
from .domain_spec import Disk, DomainSpec, HostDevice, Nic
from .xml import MARK_NAMESPACE, Element, attribute, child, put, tag

SCSI_CONTROLLER = "controller[@type='scsi']"

# libvirt keeps one element of metadata for each namespace.
_NAMESPACE = f"{MARK_NAMESPACE}:tuned"
_TUNED = f"{{{_NAMESPACE}}}options"

ElementTree.register_namespace("kiln-tuned", _NAMESPACE)


class _Option(NamedTuple):
    device: str
    name: str
    element: Element
    value: Any


def fault(device: Disk | Nic | HostDevice) -> str:
    """Why the device cannot have its options, if so."""
    if isinstance(device, Disk):
        if device.wwn and device.effective_bus != "scsi":
            return "on libvirt only a SCSI disk has a wwn; set bus: scsi, or remove it"
        if device.iothread and device.effective_bus == "sata":
            return "a SATA disk has no iothread; set bus to virtio or scsi, or remove it"
    elif isinstance(device, Nic):
        if (device.queues or 1) > 1 and device.model != "virtio":
            return "only a virtio NIC has queues; set model: virtio, or remove them"
    elif device.rombar is not None and not device.pci:
        return "only a PCI device has a rombar; remove it"
    return ""


def write_tuning(root: Element, spec: DomainSpec) -> None:
    """For a domain that already has the spec's devices."""
    listed: list[Disk | Nic | HostDevice] = [*(spec.disks or ()), *(spec.nics or ()), *(spec.devices or ())]
    for device in listed:
        if problem := fault(device):
            raise KilnError(f"{device.name}: {problem}")
    tuned = set(root.findtext(f"metadata/{_TUNED}", "").split())
    for option in _options(child(root, "devices"), spec):
        key = f"{option.device}/{option.name}"
        if option.value is not None or key in tuned:
            _write(root, option)
        tuned = tuned - {key} if option.value is None else tuned | {key}
    put(child(root, "metadata"), _TUNED, tag(_TUNED, " ".join(sorted(tuned))) if tuned else None)


def thread_ids(root: Element) -> list[str]:
    """The domain's I/O threads. libvirt numbers those that are only counted."""
    named = [thread.get("id", "") for thread in root.iterfind("iothreadids/iothread")]
    counted = (str(number) for number in itertools.count(1) if str(number) not in named)
    return [*named, *itertools.islice(counted, max(0, int(root.findtext("iothreads", "0")) - len(named)))]


def _options(devices: Element, spec: DomainSpec) -> Iterator[_Option]:
    disks, nics, passed = (owned(devices, kind) for kind in ("disk", "nic", "device"))
    for disk in spec.disks or ():
        own_thread = disk.iothread if disk.effective_bus == "virtio" else None
        yield _Option(disk.name, "iothread", disks[disk.name], own_thread)
        yield _Option(disk.name, "wwn", disks[disk.name], disk.wwn)
    if spec.disks is not None and (controller := devices.find(SCSI_CONTROLLER)) is not None:
        # SCSI disks do their I/O in their controller's thread.
        wishes = [disk.iothread for disk in spec.disks if disk.effective_bus == "scsi" and disk.iothread is not None]
        yield _Option("", "iothread", controller, any(wishes) if wishes else None)
    for nic in spec.nics or ():
        yield _Option(nic.name, "queues", nics[nic.name], nic.queues)
    for device in spec.devices or ():
        yield _Option(device.name, "rombar", passed[device.name], device.rombar)


def _write(root: Element, option: _Option) -> None:
    element, value = option.element, option.value
    if option.name == "wwn":
        put(element, "wwn", tag("wwn", value) if value else None)
    elif option.name == "rombar":
        _set(element, "rom", "bar", None if value is None else "on" if value else "off")
    elif option.name == "queues":
        _set(element, "driver", "queues", str(value) if (value or 1) > 1 else None)
    else:
        thread = (attribute(element, "driver", "iothread") or _free_thread(root)) if value else None
        _set(element, "driver", "iothread", thread)


def _set(device: Element, part: str, name: str, value: str | None) -> None:
    element = child(device, part)
    element.attrib.pop(name, None)
    if value:
        element.set(name, value)
    elif not element.attrib and len(element) == 0:
        device.remove(element)


def _free_thread(root: Element) -> str:
    busy = {driver.get("iothread") for driver in root.iterfind("devices/*/driver")}
    if busy.issuperset(present := thread_ids(root)):
        put(root, "iothreads", tag("iothreads", len(present) + 1))
    return next(thread for thread in thread_ids(root) if thread not in busy)
