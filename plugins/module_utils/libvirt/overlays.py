"""Disks: overlays on a base image, and blank ones. They grow, and never shrink."""

from __future__ import annotations

import struct
from functools import cache
from typing import Any

from ..changes import Change, Kind, creation
from ..errors import KilnError
from ..frame import ResourcePlan
from ..sizes import GIB, MIB, format_size, parse_size, round_up
from .adopted import with_paths
from .connection import find, libvirt
from .storage import Storage, Volume, describe_volume, download, pool_folders
from .xml import attribute, tag

_QCOW2_MAGIC = b"QFI\xfb"


def compare_size(field: str, capacity: int, wanted: int, base_capacity: int = 0) -> list[Change]:
    """A disk is never smaller than its base, so asking for less than that is no shrinking."""
    wanted = max(wanted, round_up(base_capacity, MIB))
    before, after = format_size(capacity), format_size(wanted)
    if wanted < capacity:
        return [Change(field, before, after, Kind.REFUSED, advice=f"a disk cannot shrink; ask for {before} or more")]
    return [Change(field, before, after)] if wanted > capacity else []


def is_unfinished(volume: Volume, wanted_format: str) -> bool:
    """A file that a full disk or a kill left before it had a header. It holds nothing."""
    return wanted_format == "qcow2" and volume.format != "qcow2" and volume.physical < MIB


class Overlays:
    def __init__(self, storage: Storage, in_use: str) -> None:
        self._storage = storage
        self._in_use = in_use
        self._inspect = cache(self._inspect_base)

    def plan(self, item: dict[str, Any]) -> ResourcePlan:
        pool, name = item["pool"], item["name"]
        if item["state"] == "absent":
            return self._storage.plan_deletion(pool, name, self._in_use, item["despite"] or ())
        if item["base"] and item["format"] != "qcow2":
            raise KilnError("an overlay is always qcow2; leave out format or base")
        if not item["base"] and not item["size"]:
            raise KilnError("a blank disk needs a size")
        size = round_up(parse_size(item["size"] or 0, GIB), MIB)
        volume = self._storage.volume(pool, name)
        found = describe_volume(pool, volume) if volume else None
        if found is None or is_unfinished(found, item["format"]):
            return self._plan_creation(item, size, volume)
        base_capacity = self._inspect(pool, found.backing)[2] if found.backing else 0
        changes = compare_size("size", found.capacity, size, base_capacity) if item["size"] else []
        if item["base"] and item["base"] not in (found.backing, found.backing.rpartition("/")[2]):
            advice = "the disk keeps its base; delete the volume to start from another"
            changes.append(Change("base", found.backing or "none", item["base"], Kind.REBUILD, advice=advice))
        capacity = max(size, found.capacity, round_up(base_capacity, MIB))
        return ResourcePlan(changes, lambda: self._grow(volume, capacity), {"path": found.path, "size": capacity})

    def _plan_creation(self, item: dict[str, Any], size: int, unfinished: Any) -> ResourcePlan:
        step = ResourcePlan([creation("volume", format_size(size) if size else "as large as its base")])

        def apply() -> None:
            backing, capacity = None, size
            if item["base"]:
                path, base_format, base_capacity = self._inspect(item["pool"], item["base"])
                if not path:
                    raise KilnError(f"there is no base volume {item['base']}; stage it first")
                backing = tag("backingStore", tag("path", path), tag("format", type=base_format))
                capacity = max(size, round_up(base_capacity, MIB))
            if unfinished:
                unfinished.delete()
            volume = self._storage.create(item["pool"], item["name"], capacity, item["format"], backing)
            step.values.update(path=volume.path(), size=capacity)

        step.apply = apply
        return step

    def _inspect_base(self, pool: str, base: str) -> tuple[str, str, int]:
        """The base's path, format and virtual size, from its own header: libvirt's view may be out of date."""
        connection = self._storage.connection
        volume = find(connection.storageVolLookupByPath, base) if "/" in base else self._storage.volume(pool, base)
        if volume is None:
            return "", "", 0
        header = download(connection, volume, length=32)
        if header.startswith(_QCOW2_MAGIC):
            return volume.path(), "qcow2", struct.unpack_from(">Q", header, 24)[0]
        return volume.path(), "raw", describe_volume(pool, volume).physical

    def _grow(self, volume: Any, capacity: int) -> None:
        """A running guest holds the image's lock, so it must do the growing itself."""
        path = volume.path()
        for domain in self._storage.connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
            document = domain.XMLDesc()
            for disk in with_paths(document, pool_folders(domain.connect(), document)).iterfind("devices/disk"):
                if attribute(disk, "source", "file") == path:
                    target = attribute(disk, "target", "dev")
                    if domain.blockInfo(target)[0] < capacity:  # libvirt would shrink it as readily.
                        domain.blockResize(target, capacity, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)
                    return
        volume.resize(capacity)
