"""What a domain's XML does not tell about it, for one that is to be discovered or adopted."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..firstboot.iso import LABEL
from .adopted import with_paths
from .connection import find, libvirt
from .domain_plan import Domain
from .guests import read_addresses
from .storage import download
from .xml import attribute

_LABELS = (slice(0x8028, 0x8048), slice(0x2B, 0x36), slice(0x47, 0x52))  # Of ISO 9660, FAT16 and FAT32.


def inspect(handle: Any, domain: Domain, neighbours: Mapping[str, str]) -> dict[str, Any]:
    """Its `addresses` by MAC, its disks' `sizes` by path, and the paths of its `seeds`."""
    config = with_paths(domain.config, domain.folders or {})
    sizes, seeds = {}, []
    for disk in config.iterfind("devices/disk[source]"):
        path = attribute(disk, "source", "file")
        with suppress(libvirt.libvirtError):
            sizes[path] = handle.blockInfo(attribute(disk, "target", "dev"))[0]
        with suppress(libvirt.libvirtError):
            if attribute(disk, "driver", "type") == "raw" and _is_seed(handle.connect(), path):
                seeds.append(path)
    seen = {**{mac: [ip] for mac, ip in neighbours.items()}, **read_addresses(handle)} if domain.live else {}
    macs = (mac.get("address", "") for mac in config.iterfind("devices/interface/mac"))
    return {"addresses": {mac: seen[mac] for mac in macs if mac in seen}, "sizes": sizes, "seeds": seeds}


def _is_seed(connection: Any, path: str) -> bool:
    volume = find(connection.storageVolLookupByPath, path)
    start = download(connection, volume, length=_LABELS[0].stop) if volume else b""
    return any(start[label].strip(b" \0").lower() == LABEL.encode() for label in _LABELS)
