"""The devices of a VM that Kiln did not make, sorted by the part that each could play in the inventory."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.libvirt.adopted import BUSES, FORMATS, stated_nic, with_paths
from ....module_utils.libvirt.domain_devices import owned, read_disk, read_host_device
from ....module_utils.libvirt.domain_plan import Domain
from ....module_utils.libvirt.domain_spec import HostDevice
from ....module_utils.libvirt.ignition import ignition_file
from ....module_utils.libvirt.xml import Element, attribute, child
from .observed import Observed

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,19}")
_SEED_NAME = re.compile(r"cloud-?init|cidata|seed")


def path_of(disk: Element) -> str:
    return attribute(disk, "source", "file")


class Foreign:
    """`inspection` is the VM's entry in `others` of libvirt_info."""

    def __init__(self, domain: Domain, inspection: Mapping[str, Any], observed: Observed) -> None:
        self.domain = domain
        self.inspection = inspection
        self.config = with_paths(domain.config, domain.folders or {})
        self._observed = observed
        self._devices = child(self.config, "devices")
        self.disks = [disk for disk in self._devices.iterfind("disk") if path_of(disk)]
        self.ignition = ignition_file(self.config)
        self.seed = next(filter(self._is_seed, self.disks), None)
        bootable = [disk for disk in self.disks if disk.get("device") == "disk" and disk is not self.seed]
        self.root = min(bootable, key=lambda disk: int(attribute(disk, "boot", "order", "999")), default=None)
        self.extras = dict(self._named([disk for disk in bootable if disk is not self.root and self._is_data(disk)]))
        self.nics = [nic for nic in self._devices.iterfind("interface") if _is_attached(nic)]
        self.host_devices = {device.name: device for device in self._host_devices() if device.pci or device.usb}

    def _is_seed(self, disk: Element) -> bool:
        path = path_of(disk)
        if path in self._observed.volumes:
            return path in self.inspection["seeds"]
        # Outside a pool, libvirt cannot read it.
        label = disk.findtext("serial", "") + posixpath.basename(path)
        return disk.get("device") == "cdrom" and bool(_SEED_NAME.search(label))

    def _is_data(self, element: Element) -> bool:
        disk = read_disk("", element)
        special = any(element.find(flag) is not None for flag in ("readonly", "shareable", "transient"))
        return disk.path in self._observed.volumes and disk.bus in BUSES and disk.format in FORMATS and not special

    def _named(self, disks: list[Element]) -> Iterator[tuple[str, Element]]:
        """By the name that Kiln once gave it, else by its serial, else by its target."""
        given = {element: name for name, element in owned(self._devices, "disk").items()}
        targets = {disk: attribute(disk, "target", "dev") for disk in disks}
        taken = {"root", "seed", "installer", *targets.values()}
        for disk in disks:
            name = given.get(disk) or disk.findtext("serial", "")
            yield name if _NAME.fullmatch(name) and name not in taken else targets[disk], disk
            taken.add(name)

    def _host_devices(self) -> Iterator[HostDevice]:
        given = {element: name for name, element in owned(self._devices, "device").items()}
        for element in self._devices.iterfind("hostdev"):
            device = read_host_device("", element)
            address = re.sub(r"\W", "-", device.pci or device.usb or "")
            yield read_host_device(given.get(element) or f"{element.get('type')}-{address}", element)


def _is_attached(interface: Element) -> bool:
    nic = stated_nic("", interface)
    return interface.get("type") in ("network", "bridge", "direct") and bool(nic.network or nic.bridge)
