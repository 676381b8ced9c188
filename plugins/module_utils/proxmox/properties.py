"""Proxmox's property strings, such as `local-lvm:vm-100-disk-0,discard=on,size=20G`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..sizes import parse_size

DRIVE_KEY = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|unused)\d+")
NIC_MODELS = ("virtio", "e1000", "e1000e", "rtl8139", "vmxnet3")
SLOT_COUNTS = {
    "scsi": 31,
    "virtio": 16,
    "sata": 6,
    "ide": 4,
    "net": 32,
    "ipconfig": 32,
    "hostpci": 16,
    "usb": 14,
    "serial": 4,
    "numa": 8,
    "virtiofs": 10,
}

# The key that a value may go without, by option.
_BARE_KEYS = {"agent": "enabled", "cpu": "cputype", "machine": "type", "memory": "current", "vga": "type"}
# Defaults that Terraform's providers spell out.
_IDLE_FIELDS = {"agent": {"fstrim_cloned_disks": "0", "type": "virtio"}}
_FREE_TEXT = ("name", "nameserver", "searchdomain", "sshkeys", "ciuser")


def family(key: str) -> str:
    """`scsi` for `scsi3`."""
    return key.rstrip("0123456789")


def slot_order(key: str) -> tuple[str, int]:
    """For sorting `scsi2` before `scsi10`."""
    return family(key), int(key.removeprefix(family(key)) or 0)


def parse(text: str, bare_key: str = "") -> dict[str, str]:
    pairs = (part.partition("=") for part in text.split(",") if part)
    return dict((key, value) if equals else (bare_key, key) for key, equals, value in pairs)


def join(bare: str | None, fields: Mapping[str, object]) -> str:
    """A property string in Proxmox's own order, without the fields that are None."""
    given = [f"{key}={as_text(value)}" for key, value in sorted(fields.items()) if value is not None]
    return ",".join([bare, *given] if bare else given)


def as_text(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def is_on(text: str) -> bool:
    return text.lower() in ("1", "on", "yes", "true")


def cpus(options: Mapping[str, str]) -> int:
    return int(options.get("sockets") or 1) * int(options.get("cores") or 1)


def memory(options: Mapping[str, str]) -> int:
    """In MiB."""
    return int(parse(options.get("memory") or "512", "current")["current"])


def split_list(text: str | None) -> list[str]:
    return [item for item in re.split(r"[,;\s]+", text or "") if item]


def parse_nic(text: str) -> dict[str, str]:
    fields = parse(text, "model")
    for key, value in list(fields.items()):
        if key != "macaddr" and re.fullmatch(r"(\w\w:){5}\w\w", value):
            fields.update(model=key, macaddr=fields.pop(key))
    return {**fields, "macaddr": fields["macaddr"].upper()} if "macaddr" in fields else fields


def same(key: str, ours: str, theirs: str) -> bool:
    """Whether two spellings of an option mean the same."""
    if key in _FREE_TEXT:
        return ours == theirs
    if key == "tags":
        return set(split_list(ours.lower())) == set(split_list(theirs.lower()))
    if family(key) == "net":
        return parse_nic(ours) == parse_nic(theirs)
    if DRIVE_KEY.fullmatch(key):
        return {**parse(ours), "size": ""} == {**parse(theirs), "size": ""}
    idle, bare = _IDLE_FIELDS.get(key, {}), _BARE_KEYS.get(key, "")
    return {**idle, **parse(ours, bare)} == {**idle, **parse(theirs, bare)}


@dataclass(frozen=True)
class Drive:
    volume: str
    fields: Mapping[str, str]

    @classmethod
    def parse(cls, text: str) -> Drive:
        fields = parse(text, "file")
        return cls(fields.pop("file", "") or fields.pop("volume", "none"), fields)

    @property
    def storage(self) -> str:
        return self.volume.partition(":")[0]

    @property
    def size(self) -> int:
        return parse_size(self.fields.get("size", 0), 1)

    @property
    def is_cloudinit(self) -> bool:
        return re.search(r"[:/](vm-\d+-)?cloudinit(\.\w+)?$", self.volume) is not None

    @property
    def is_cdrom(self) -> bool:
        return self.fields.get("media") == "cdrom" or self.is_cloudinit

    def belongs_to(self, vmid: int) -> bool:
        """Whether Proxmox deletes the volume along with that VM."""
        named = (re.search(pattern, self.volume) for pattern in (r"[:/]vm-(\d+)-[^/]*$", r":(\d+)/[^/]*$"))
        return any(match and match[1] == str(vmid) for match in named)

    @property
    def without_size(self) -> str:
        """The option that attaches it again. Proxmox then reads the size from the volume."""
        return join(self.volume, {**self.fields, "size": None})


def drives(options: Mapping[str, str]) -> dict[str, Drive]:
    return {key: Drive.parse(value) for key, value in options.items() if DRIVE_KEY.fullmatch(key)}
