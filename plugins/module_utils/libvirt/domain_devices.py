"""A domain's disks, NICs and host devices. Kiln's bear an alias; all others were added by hand, and are left alone."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from ..errors import KilnError
from .domain_spec import Disk, HostDevice, Nic
from .xml import Element, attribute, put, tag

Wanted = TypeVar("Wanted", Disk, Nic, HostDevice)

_ALIAS = "ua-kiln-"
_ELEMENTS = {"disk": "disk", "nic": "interface", "device": "hostdev"}
_PCI = re.compile(r"(?:([0-9a-f]{4}):)?([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])", re.IGNORECASE)
_USB = re.compile(r"([0-9a-f]{4}):([0-9a-f]{4})", re.IGNORECASE)


def alias(name: str) -> Element:
    return tag("alias", name=_ALIAS + name)


def aliased(devices: Element, name: str) -> Element | None:
    return next((device for device in devices if attribute(device, "alias", "name") == _ALIAS + name), None)


def owned(devices: Element, kind: str) -> dict[str, Element]:
    """Kiln's devices of one kind (disk, nic or device), by name."""
    prefix = f"{_ALIAS}{kind}-"
    named = ((attribute(device, "alias", "name"), device) for device in devices)
    return {name[len(prefix) :]: device for name, device in named if name.startswith(prefix)}


def write_disks(devices: Element, disks: Sequence[Disk], busy_targets: set[str], kept: Collection[str]) -> None:
    """`busy_targets` are the names, such as vdb, that the running domain uses."""

    def write(element: Element, disk: Disk) -> None:
        cdrom, bus = disk.device == "cdrom", disk.effective_bus
        target = attribute(element, "target", "dev")
        if attribute(element, "target", "bus") != bus:
            taken = busy_targets | {other.get("dev", "") for other in devices.iterfind("disk/target")}
            target = next(name for name in _target_names(bus) if name not in taken)
            put(element, "address")
        moved = attribute(element, "source", "file") != disk.path
        if moved:
            element.set("type", "file")
            put(element, "source", tag("source", file=disk.path))
            put(element, "backingStore")
        element.set("device", disk.device)
        tuning = {key: value for driver in element.iterfind("driver") for key, value in driver.items()}
        discard = "unmap" if disk.discard and not cdrom else None
        driver = {
            **tuning,
            "name": "qemu",
            "type": "raw" if cdrom else disk.format,
            "cache": disk.cache,
            "discard": discard,
        }
        put(element, "driver", tag("driver", **driver))
        rotation = 1 if disk.ssd and bus != "virtio" and not cdrom else None
        put(element, "target", tag("target", dev=target, bus=bus, rotation_rate=rotation))
        # The guest may know an adopted disk by the serial that it came with.
        if moved or aliased(devices, f"disk-{disk.name}") is None:
            put(element, "serial", None if cdrom else tag("serial", disk.name))
        put(element, "readonly", tag("readonly") if cdrom else None)

    _converge(devices, "disk", disks, kept, write, lambda found, disk: attribute(found, "source", "file") == disk.path)


def write_nics(devices: Element, nics: Sequence[Nic], kept: Collection[str]) -> None:
    def write(element: Element, nic: Nic) -> None:
        if bool(nic.network) == bool(nic.bridge):
            raise KilnError(f"the NIC {nic.name} needs exactly one of network and bridge")
        element.set("type", "network" if nic.network else "bridge")
        put(element, "source", tag("source", network=nic.network, bridge=nic.bridge))
        if attribute(element, "model", "type") != nic.model:
            put(element, "model", tag("model", type=nic.model))
            put(element, "address")
        if nic.mac:
            put(element, "mac", tag("mac", address=nic.mac.lower()))
        put(element, "vlan", tag("vlan", tag("tag", id=nic.vlan)) if nic.vlan else None)
        put(element, "mtu", tag("mtu", size=nic.mtu) if nic.mtu else None)

    _converge(devices, "nic", nics, kept, write, lambda found, nic: attribute(found, "mac", "address") == nic.mac)


def write_host_devices(devices: Element, wanted: Sequence[HostDevice], kept: Collection[str]) -> None:
    def write(element: Element, device: HostDevice) -> None:
        kind = "pci" if device.pci else "usb"
        if element.get("type") != kind:
            put(element, "address")
            put(element, "driver")
        element.attrib.update(mode="subsystem", type=kind, managed="yes")
        put(element, "source", host_device_source(device))

    _converge(devices, "device", wanted, kept, write, lambda found, device: False)


def host_device_source(device: HostDevice) -> Element:
    if device.pci and (match := _PCI.fullmatch(device.pci)):
        domain, bus, slot, function = (f"0x{part.lower()}" for part in match.groups("0000"))
        return tag("source", tag("address", domain=domain, bus=bus, slot=slot, function=function))
    if device.usb and (match := _USB.fullmatch(device.usb)):
        return tag("source", tag("vendor", id=f"0x{match[1].lower()}"), tag("product", id=f"0x{match[2].lower()}"))
    raise KilnError(f"{device.name}: give pci like '0000:01:00.0' or usb like '046d:c52b', in quotes")


def describe_devices(devices: Element) -> dict[str, str]:
    describers = {"disk": _describe_disk, "nic": _describe_nic, "device": _describe_host_device}
    return {
        f"{kind} {name}": describe(element)
        for kind, describe in describers.items()
        for name, element in owned(devices, kind).items()
    }


def read_disk(name: str, element: Element) -> Disk:
    return Disk(
        name=name,
        path=attribute(element, "source", "file"),
        device=element.get("device", "disk"),
        format=attribute(element, "driver", "type"),
        bus=attribute(element, "target", "bus"),
        cache=attribute(element, "driver", "cache") or None,
        discard=attribute(element, "driver", "discard") == "unmap",
        ssd=attribute(element, "target", "rotation_rate") == "1",
        iothread=True if attribute(element, "driver", "iothread") else None,
        wwn=read_wwn(element),
    )


def read_wwn(disk: Element) -> str | None:
    """libvirt keeps it as it was written, with or without `0x`."""
    written = disk.findtext("wwn")
    return f"0x{written.lower().removeprefix('0x')}" if written else None


def read_nic(name: str, element: Element) -> Nic:
    def number(path: str, key: str) -> int | None:
        return int(attribute(element, path, key, "0")) or None

    network = attribute(element, "source", "network") or None
    return Nic(
        name=name,
        network=network,
        bridge=None if network else attribute(element, "source", "bridge") or None,
        mac=attribute(element, "mac", "address"),
        model=attribute(element, "model", "type"),
        vlan=number("vlan/tag", "id"),
        mtu=number("mtu", "size"),
        queues=number("driver", "queues"),
    )


def read_host_device(name: str, element: Element) -> HostDevice:
    """It has neither `pci` nor `usb` if it is of another kind, or a USB device that is known by its port."""
    if element.get("type") == "pci":
        parts = (attribute(element, "source/address", part)[2:] for part in ("domain", "bus", "slot", "function"))
        rombar = {"on": True, "off": False}.get(attribute(element, "rom", "bar"))
        return HostDevice(name, pci="{}:{}:{}.{}".format(*parts), rombar=rombar)
    vendor, product = (attribute(element, f"source/{part}", "id")[2:] for part in ("vendor", "product"))
    return HostDevice(name, usb=f"{vendor}:{product}" if vendor else None)


def _converge(
    devices: Element,
    kind: str,
    wanted: Sequence[Wanted],
    kept: Collection[str],
    write: Callable[[Element, Wanted], None],
    is_same: Callable[[Element, Wanted], bool],
) -> None:
    """Edit devices in place, so that each keeps its slot. One that was put back by hand is taken back, not doubled."""
    present, element_name = owned(devices, kind), _ELEMENTS[kind]
    for name in present.keys() - {item.name for item in wanted}:
        devices.remove(present[name])
    for item in wanted:
        if not re.fullmatch(r"[\w-]{1,20}", item.name, re.ASCII):
            raise KilnError(f"{item.name!r} cannot name a {kind}; use up to 20 letters, digits, '-' or '_'")
        element = present.get(item.name)
        if element is None:
            others = (found for found in devices.iterfind(element_name) if found not in present.values())
            element = next((found for found in others if is_same(found, item)), None)
        if element is None:
            element = tag(element_name)
            devices.append(element)
        if f"{kind}-{item.name}" not in kept:
            write(element, item)
        put(element, "alias", alias(f"{kind}-{item.name}"))


def _target_names(bus: str) -> Iterator[str]:
    for length in (1, 2):
        for letters in itertools.product(string.ascii_lowercase, repeat=length):
            yield ("vd" if bus == "virtio" else "sd") + "".join(letters)


def _describe_disk(element: Element) -> str:
    disk = read_disk("", element)
    options = (disk.bus, disk.cache and f"cache {disk.cache}", disk.discard and "discard", disk.ssd and "ssd")
    tuning = (disk.iothread and "iothread", disk.wwn and f"WWN {disk.wwn}")
    return ", ".join(filter(None, (disk.path or "empty", *(option or "" for option in (*options, *tuning)))))


def _describe_nic(element: Element) -> str:
    nic = read_nic("", element)
    source = f"network {nic.network}" if nic.network else f"bridge {nic.bridge or ''}"
    numbers = (("VLAN {}", nic.vlan), ("MTU {}", nic.mtu), ("{} queues", nic.queues))
    return ", ".join(filter(None, (source, nic.mac, nic.model, *(text.format(n) for text, n in numbers if n))))


def _describe_host_device(element: Element) -> str:
    device = read_host_device("", element)
    return f"PCI {device.pci}{', no ROM' if device.rombar is False else ''}" if device.pci else f"USB {device.usb}"
