"""What is wanted of a domain. Whatever is None is left as it is, or gets its default in a new domain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..serialise import without_none
from ..sizes import GIB, MIB, parse_size, round_up


@dataclass(frozen=True)
class Disk:
    name: str
    path: str
    device: str = "disk"
    format: str = "qcow2"
    bus: str | None = None
    cache: str | None = None
    discard: bool = True
    ssd: bool = False
    iothread: bool | None = None
    wwn: str | None = None

    @property
    def effective_bus(self) -> str:
        # Cloud kernels cannot see a SATA CD-ROM.
        return self.bus or ("scsi" if self.device == "cdrom" else "virtio")


@dataclass(frozen=True)
class Nic:
    name: str
    network: str | None = None
    bridge: str | None = None
    mac: str | None = None
    model: str = "virtio"
    vlan: int | None = None
    mtu: int | None = None
    queues: int | None = None


@dataclass(frozen=True)
class HostDevice:
    name: str
    pci: str | None = None
    usb: str | None = None
    rombar: bool | None = None


@dataclass(frozen=True)
class DomainSpec:
    name: str
    state: str = "present"
    restart: bool = False
    reset: bool = False
    force: bool = False
    adopt: Mapping[str, Any] | None = None  # Its `uuid`, and the identities of its `devices` by alias.
    notes: Mapping[str, Any] | None = None
    description: str | None = None
    arch: str | None = None
    cpus: int | None = None
    cpu_sockets: int | None = None
    cpu_type: str | None = None
    memory: int | None = None
    firmware: str | None = None
    secure_boot: bool | None = None
    enrolled_keys: bool | None = None
    tpm: bool | None = None
    display: str | None = None
    guest_agent: bool | None = None
    autostart: bool | None = None
    ignition: str | None = None  # A path; empty for none.
    disks: Sequence[Disk] | None = None
    nics: Sequence[Nic] | None = None
    devices: Sequence[HostDevice] | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> DomainSpec:
        given = without_none(options)
        if "memory" in given:
            given["memory"] = round_up(parse_size(given["memory"], MIB), MIB)
        for key, kind in (("disks", Disk), ("nics", Nic), ("devices", HostDevice)):
            if key in given:
                given[key] = [kind(**item) for item in given[key]]
        return cls(**given)

    def for_new_domain(self, arch: str) -> DomainSpec:
        firmware = "uefi" if self.secure_boot or arch == "aarch64" else "bios"
        defaults: dict[str, Any] = {
            "cpus": 1,
            "cpu_type": "host",
            "memory": GIB,
            "firmware": firmware,
            "display": "none",
            "guest_agent": True,
            "autostart": True,
        }
        return replace(self, **{key: value for key, value in defaults.items() if getattr(self, key) is None})
