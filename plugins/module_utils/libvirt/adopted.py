"""A domain that someone else made, seen as if Kiln had made it. Pure functions.

A running domain's aliases are fixed, so its mark lists which device stands for which of Kiln's aliases.
"""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..sizes import KIB, MIB, round_up
from .domain_devices import alias, aliased, owned, read_disk, read_host_device, read_nic
from .domain_spec import Disk, DomainSpec, HostDevice, Nic
from .domain_xml import AGENT, describe
from .xml import Element, attribute, child, parse, put, read_mark

FOUND_DEVICES = "found_devices"  # In the mark's details: each device's identity, by alias.

BUSES = ("virtio", "scsi", "sata")
FORMATS = ("qcow2", "raw")
NIC_MODELS = ("virtio", "e1000", "e1000e", "rtl8139", "vmxnet3")


def listing(root: Element) -> dict[str, str] | None:
    """None unless the domain was adopted."""
    mark = read_mark(root)
    return mark.details.get(FOUND_DEVICES) if mark else None


def with_paths(document: str, folders: Mapping[str, str]) -> Element:
    """Every disk's source gets a `file`, which libvirt ignores on the other types. `folders` are the pools'."""
    root = parse(document)
    for source in root.iterfind("devices/disk//source"):
        volume = posixpath.join(folders.get(source.get("pool", ""), source.get("pool", "")), source.get("volume", ""))
        if path := volume or source.get("file") or source.get("dev") or source.get("name"):
            source.set("file", path)
    return root


def identities(device: Element) -> list[str]:
    """What tells the device from the others. A disk is also known by what an external snapshot has put below it."""
    if device.tag == "disk":
        return [source.get("file", "") for source in device.iter("source")]
    if device.tag == "interface":
        return [attribute(device, "mac", "address")]
    if device.tag == "hostdev":
        passed = read_host_device("", device)
        return [passed.pci or passed.usb or ""]
    return [attribute(device, "target", "name") if device.tag == "channel" else device.tag]


def claim(root: Element, listed: Mapping[str, str]) -> Element:
    """Give the listed devices their aliases. A name that Kiln has given to another device since stays with that."""
    devices = child(root, "devices")
    for name, identity in listed.items():
        device = next((device for device in devices if identity in identities(device)), None)
        holder = aliased(devices, name)
        if device is not None and (holder is None or set(identities(holder)) & set(listed.values())):
            if holder is not None:
                put(holder, "alias")
            put(device, "alias", alias(name))
    return root


def still_listed(listed: Mapping[str, str], *roots: Element | None) -> dict[str, str]:
    """Without the devices that are gone, so that one which is added by hand later is not taken for them."""
    devices = (device for root in roots if root is not None for device in child(root, "devices"))
    present = {identity for device in devices for identity in identities(device)}
    return {name: identity for name, identity in listed.items() if identity in present}


def fixtures(spec: DomainSpec) -> dict[str, str]:
    """The identities, by alias, of the spec's devices of which a domain has only one."""
    wanted = (("tpm", "tpm", spec.tpm), ("agent", AGENT, spec.guest_agent), ("display", "video", spec.display == "vnc"))
    return {name: identity for name, identity, is_wanted in wanted if is_wanted}


def stated_settings(root: Element) -> dict[str, Any]:
    """The options that come closest to the domain as it is."""
    settings = describe(root)
    return {
        "description": root.findtext("description", "").strip(),
        "memory": round_up(int(root.findtext("memory", "0")) * KIB, MIB),
        "cpus": int(root.findtext("vcpu", "1")),
        "cpu_sockets": int(attribute(root, "cpu/topology", "sockets", "1")),
        "cpu_type": "host" if settings["cpu type"] == "default" else settings["cpu type"],
        "firmware": settings["firmware"].partition(" ")[0],
        "secure_boot": settings["firmware"].endswith("Secure Boot"),
        "tpm": settings["tpm"] == "true",
        "display": settings["display"].partition(" ")[0],
        "guest_agent": settings["guest agent"] == "true",
    }


def stated_size(capacity: int) -> int:
    """The inventory counts in MiB, from 16."""
    return max(round_up(capacity, MIB), 16 * MIB)


def stated_disk(name: str, element: Element) -> Disk:
    disk = read_disk(name, element)
    bus, disk_format = (disk.bus if disk.bus in BUSES else None), (disk.format if disk.format in FORMATS else "raw")
    return replace(disk, bus=bus, format=disk_format, wwn=disk.wwn if bus == "scsi" else None)


def stated_nic(name: str, element: Element) -> Nic:
    nic = read_nic(name, element)
    bridge = nic.bridge or attribute(element, "source", "dev") or None  # macvtap
    return replace(nic, bridge=bridge, model=nic.model if nic.model in NIC_MODELS else "virtio")


def differences(spec: DomainSpec, config: Element, listed: Mapping[str, str]) -> tuple[DomainSpec, set[str]]:
    """The spec without the settings that the domain has, and the aliases of the devices that need no writing.

    Writing them would also put Kiln's choice in place of all that no option says, such as a CPU's threads.
    """
    stated = stated_settings(config)
    same = {key for key in ("description", "memory", "cpu_type", "display") if getattr(spec, key) == stated[key]}
    if (spec.cpus, spec.cpu_sockets or 1) == (stated["cpus"], stated["cpu_sockets"]):
        same.add("cpus")
    disks, nics, passed = (owned(child(config, "devices"), kind) for kind in ("disk", "nic", "device"))
    if spec.nics is not None:
        # By default the inventory's VLANs are the guest's to tag, so it cannot state one that the host tags.
        tags = {name: read_nic(name, nic).vlan for name, nic in nics.items() if f"nic-{name}" in listed}
        spec = replace(spec, nics=[replace(nic, vlan=nic.vlan or tags.get(nic.name)) for nic in spec.nics])
    kept = {
        *(f"disk-{disk.name}" for disk in spec.disks or () if _is_disk(disk, disks.get(disk.name))),
        *(f"nic-{nic.name}" for nic in spec.nics or () if _is_nic(nic, nics.get(nic.name))),
        *(f"device-{device.name}" for device in spec.devices or () if _is_device(device, passed.get(device.name))),
    }
    unset: dict[str, Any] = {} if spec.reset else dict.fromkeys(same)
    return replace(spec, **unset), kept


def _is_disk(wanted: Disk, element: Element | None) -> bool:
    def essence(disk: Disk) -> tuple[object, ...]:
        options = (disk.format, disk.effective_bus, disk.cache, disk.discard, disk.ssd)
        return (disk.path,) if wanted.device == "cdrom" else (disk.path, *options)

    return element is not None and essence(wanted) == essence(stated_disk("", element))


def _is_nic(wanted: Nic, element: Element | None) -> bool:
    if element is None:
        return False
    found = stated_nic(wanted.name, element)
    return replace(wanted, mac=wanted.mac or found.mac, queues=found.queues) == found


def _is_device(wanted: HostDevice, element: Element | None) -> bool:
    return element is not None and [wanted.pci or wanted.usb] == identities(element)
