"""Keys of disks, NICs and devices that people also set by hand. One that is not given stays, unless Kiln had set it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from . import properties
from .wanted import Device, Disk, Nic

_IMPLIED = {"iothread": "0", "pcie": "0", "rombar": "1"}


def wishes(part: Disk | Nic | Device) -> dict[str, str]:
    keys = {Disk: ("iothread", "wwn"), Nic: ("queues",), Device: ("pcie", "rombar")}[type(part)]
    return {key: properties.as_text(getattr(part, key)) for key in keys if getattr(part, key) is not None}


def tuned(option: str, wished: Mapping[str, str], earlier: Collection[str]) -> str:
    """The property string with what is wished now, and without what only was."""
    present = properties.parse(option)
    kept = [part for part in option.split(",") if part.partition("=")[0] not in (*wished, *earlier)]
    # To Proxmox, a default that is spelled out is a change, which may wait for a restart.
    added = {key: value for key, value in wished.items() if value != _IMPLIED.get(key) or present.get(key) == value}
    return properties.join(",".join(kept), added)


def fault(part: Disk | Nic | Device, slot: str) -> str:
    """Why the part cannot have its keys in that slot, if so."""
    family = properties.family(slot)
    if isinstance(part, Disk):
        if part.wwn and family == "virtio":
            return "a virtio disk has no wwn; use the bus scsi or sata, or remove it"
        if part.iothread and family in ("sata", "ide"):
            return f"a {family.upper()} disk has no iothread; use the bus scsi or virtio, or remove it"
    elif isinstance(part, Nic):
        if (part.queues or 1) > 1 and part.model != "virtio":
            return "only a virtio NIC has queues; set model: virtio, or remove them"
    elif family == "usb" and wishes(part):
        return "pcie and rombar are for PCI devices; remove them"
    return ""
