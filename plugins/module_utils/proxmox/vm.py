"""A VM as Proxmox has it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..marks import Mark
from . import notes, properties
from .properties import Drive

_FORCED = 2


@dataclass(frozen=True)
class Vm:
    """`config` and what follows it stay empty until the VM has been read, and `name` while its node is offline."""

    vmid: int
    node: str
    name: str = ""
    running: bool = False
    template: bool = False
    pool: str | None = None
    tags: list[str] = field(default_factory=list)
    ha: str = ""  # Its state in the HA manager, if that manages it.
    config: dict[str, str] = field(default_factory=dict)  # What it runs with.
    pending: dict[str, str | None] = field(default_factory=dict)  # What the next start changes, or deletes.
    erasing: list[str] = field(default_factory=list)  # The pending deletions that also destroy their disk.
    digest: str = ""
    # Only `Directory.examine` fills these in.
    snapshots: dict[str, list[str]] = field(default_factory=dict)  # The volumes that each holds, by name.
    has_linked_clones: bool = True  # Of a template.
    lent: dict[str, list[int]] = field(default_factory=dict)  # Of an adopted VM: who else has each of its volumes.

    def with_config(self, entries: Iterable[Mapping[str, Any]]) -> Vm:
        """The VM with the answer of its `pending` endpoint."""
        config: dict[str, str] = {}
        pending: dict[str, str | None] = {}
        erasing = []
        for entry in entries:
            if "value" in entry:
                config[entry["key"]] = str(entry["value"])
            if entry.get("delete") or "pending" in entry:
                pending[entry["key"]] = None if entry.get("delete") else str(entry["pending"])
            if entry.get("delete") == _FORCED:
                erasing.append(entry["key"])
        digest, name = config.pop("digest", ""), config.get("name", self.name)
        return replace(self, name=name, config=config, pending=pending, erasing=erasing, digest=digest)

    @property
    def path(self) -> str:
        return f"nodes/{self.node}/qemu/{self.vmid}"

    @property
    def is_kept_up(self) -> bool:
        """Whether the HA manager starts it whenever it finds it stopped."""
        return self.ha not in ("", "ignored", "disabled", "stopped", "request_stop", "error")

    @cached_property
    def options(self) -> dict[str, str]:
        """What it will run with after its next start."""
        return {key: value for key, value in {**self.config, **self.pending}.items() if value is not None}

    @cached_property
    def drives(self) -> dict[str, Drive]:
        return properties.drives(self.options)

    @cached_property
    def nics(self) -> dict[str, dict[str, str]]:
        """By slot, in order."""
        slots = sorted((key for key in self.options if properties.family(key) == "net"), key=properties.slot_order)
        return {slot: properties.parse_nic(self.options[slot]) for slot in slots}

    @property
    def volumes(self) -> set[str]:
        """Those in its drives, now or after its next start."""
        return {drive.volume for drive in (*properties.drives(self.config).values(), *self.drives.values())}

    @property
    def has_agent(self) -> bool:
        return properties.is_on(properties.parse(self.options.get("agent", ""), "enabled").get("enabled", ""))

    @property
    def text(self) -> str:
        """Its description, without a mark."""
        return notes.read(self.config.get("description", ""))[0]

    @cached_property
    def mark(self) -> Mark | None:
        """Its mark, unless that was made for another VM and came with a clone."""
        mark = notes.read(self.config.get("description", ""))[1]
        return mark if mark and mark.subject == str(self.vmid) and not self.template else None

    @cached_property
    def managed(self) -> notes.Managed:
        return notes.Managed.of(self.mark)

    def refuse_newer_mark(self, owner: str) -> None:
        notes.read(self.config.get("description", ""), owner)

    def is_owned_by(self, owner: str) -> bool:
        self.refuse_newer_mark(owner)
        return self.mark is not None and self.mark.owner == owner

    @property
    def boot_order(self) -> list[str]:
        return properties.split_list(properties.parse(self.options.get("boot", "")).get("order"))

    @property
    def disk_slots(self) -> list[str]:
        """The slots of its hard disks, the one that it boots from first."""
        buses = ("scsi", "virtio", "sata", "ide")
        disks = [key for key, drive in self.drives.items() if properties.family(key) in buses and not drive.is_cdrom]
        first = [key for key in (*self.boot_order, self.options.get("bootdisk", "")) if key in disks]
        return list(dict.fromkeys([*first, *sorted(disks)]))

    @property
    def macs(self) -> set[str]:
        """Those that it has now or will have, in lower case. A template's are not passed on."""
        nics = (text for key, text in (*self.config.items(), *self.options.items()) if properties.family(key) == "net")
        found = (properties.parse_nic(text).get("macaddr") for text in nics)
        return set() if self.template else {mac.lower() for mac in found if mac}

    @property
    def files(self) -> set[str]:
        """The ISOs and snippets that it needs in order to start."""
        snippets = properties.parse(self.options.get("cicustom", "")).values()
        return {*snippets, *(drive.volume for drive in self.drives.values() if ":iso/" in drive.volume)}
