"""Volumes: finding them, moving bytes in and out, and knowing who depends on them."""

from __future__ import annotations

import errno
import os
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ..changes import deletion
from ..errors import KilnError
from ..frame import ResourcePlan
from ..sizes import MIB, round_up
from .connection import connect, find, libvirt, still_needed
from .ignition import firmware_files
from .xml import Element, attribute, parse, render, tag

FILE_POOLS = ("dir", "fs", "netfs")

_CHUNK = MIB
_REFRESH_PATIENCE = 60


@dataclass(frozen=True)
class Volume:
    pool: str
    name: str
    path: str
    format: str
    capacity: int
    physical: int  # The file's length.
    backing: str
    allocation: int = 0
    changed: str = ""  # The file's ctime.


def describe_volume(pool: str, volume: Any) -> Volume:
    root = parse(volume.XMLDesc())
    return Volume(
        pool=pool,
        name=volume.name(),
        path=root.findtext("target/path", ""),
        format=attribute(root, "target/format", "type"),
        capacity=int(root.findtext("capacity", "0")),
        physical=int(root.findtext("physical", "0")),
        backing=root.findtext("backingStore/path", ""),
        allocation=int(root.findtext("allocation", "0")),
        changed=root.findtext("target/timestamps/ctime", ""),
    )


def list_volumes(pool: Any) -> list[Volume]:
    volumes = []
    for volume in pool.listAllVolumes():
        with suppress(libvirt.libvirtError):  # Deleted since it was listed.
            volumes.append(describe_volume(pool.name(), volume))
    return volumes


def refresh(pool: Any) -> None:
    """Have libvirt look at the pool's files again. It refuses while any volume is being built."""
    deadline = time.monotonic() + _REFRESH_PATIENCE
    while True:
        try:
            pool.refresh()
            return
        except libvirt.libvirtError as error:
            if "asynchronous jobs" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def files_of(domain: Element) -> set[str]:
    """Every file that a domain's XML names as a disk, a backing file or first-boot data."""
    sources = domain.iterfind("devices/disk//source")
    paths = {source.get("file") or f"{source.get('pool')}/{source.get('volume')}" for source in sources}
    return paths | set(firmware_files(domain).values())


def pool_folders(connection: Any, *documents: str) -> dict[str, str]:
    """The folder of each pool that the domains' disks name."""
    roots = (parse(document) for document in documents if "<source pool=" in document)
    names = {source.get("pool", "") for root in roots for source in root.iterfind("devices/disk//source[@pool]")}
    pools = filter(None, (find(connection.storagePoolLookupByName, name) for name in names))
    return {pool.name(): parse(pool.XMLDesc()).findtext("target/path", pool.name()) for pool in pools}


def definitions(domain: Any) -> list[Element]:
    """The domain's XML as it runs, if it does, and as it is stored."""
    flags = (0, libvirt.VIR_DOMAIN_XML_INACTIVE) if domain.isActive() else (0,)
    return [parse(domain.XMLDesc(flag)) for flag in flags]


class Storage:
    """One module call's view of the pools. What costs a pass over the whole host is read once, when first needed."""

    def __init__(self, connection: Any, *, check_mode: bool = False) -> None:
        self.connection = connection
        self._check_mode = check_mode
        self._lock = threading.RLock()
        self._pools: dict[str, Any] = {}
        self._dependants: dict[str, set[str]] | None = None

    def pool(self, name: str, *, required: bool = True) -> Any:
        """The pool, refreshed. Check mode gives None for a missing one, which an earlier task may be about to make."""
        with self._lock:
            if name not in self._pools:
                pool = find(self.connection.storagePoolLookupByName, name)
                if pool is None or not pool.isActive():
                    if self._check_mode or not required:
                        return None
                    raise KilnError(f"there is no active pool {name}; make it with kiln.cluster.libvirt_pool")
                refresh(pool)
                self._pools[name] = pool
            return self._pools[name]

    def volume(self, pool_name: str, name: str, *, required: bool = True) -> Any:
        pool = self.pool(pool_name, required=required)
        return pool and find(pool.storageVolLookupByName, name)

    def create(self, pool: str, name: str, capacity: int, format: str, backing: Element | None = None) -> Any:
        # Older libvirt defaults to qcow2 version 2, which cannot grow once it has a snapshot.
        compat = tag("compat", "1.1") if format == "qcow2" else None
        target = tag("target", tag("format", type=format), tag("permissions", tag("mode", "0600")), compat)
        document = tag("volume", tag("name", name), tag("capacity", capacity), tag("allocation", 0), target, backing)
        return self.pool(pool).createXML(render(document))

    def require_room(self, pool_name: str, size: int) -> None:
        """An upload that fills the disk pauses the guests on it, and crashes libvirt 11.3."""
        pool = self.pool(pool_name)
        refresh(pool)
        _, capacity, _, free = pool.info()
        if capacity and size > free:  # Some network file systems report no sizes.
            raise KilnError(f"it needs {round_up(size, MIB) // MIB} MiB, and {free // MIB} MiB are free")

    def abandon(self, volume: Any) -> None:
        """Give back the room that a failed upload took, if libvirt still answers. Otherwise the next run does."""
        # On a new connection, because the upload may have broken this one.
        with suppress(libvirt.libvirtError, KilnError), closing(connect(self.connection.getURI())) as connection:
            connection.storageVolLookupByKey(volume.key()).delete()

    def dependants(self, pool: str, volume: Any) -> set[str]:
        """The domains that use the volume and the volumes that it backs, anywhere on the host."""
        with self._lock:
            if self._dependants is None:
                self._dependants = self._read_dependants()
            return self._dependants[volume.path()] | self._dependants[f"{pool}/{volume.name()}"]

    def plan_deletion(self, pool: str, name: str, in_use: str, despite: Collection[str] = ()) -> ResourcePlan:
        """The domains in `despite` do not count as its users while they are stopped."""
        volume = self.volume(pool, name, required=False)
        if volume is None:
            return ResourcePlan()
        domains = filter(None, (find(self.connection.lookupByName, each) for each in despite))
        stopped = {f"VM {domain.name()}" for domain in domains if not domain.isActive()}
        if users := self.dependants(pool, volume) - stopped:
            return still_needed("volume", f"it is used by {', '.join(sorted(users))}", in_use)
        return ResourcePlan([deletion("volume")], volume.delete)

    def _read_dependants(self) -> dict[str, set[str]]:
        dependants: dict[str, set[str]] = defaultdict(set)
        for domain in self.connection.listAllDomains():
            for path in set().union(*map(files_of, definitions(domain))):
                dependants[path].add(f"VM {domain.name()}")
        for pool in self.connection.listAllStoragePools(libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE):
            if parse(pool.XMLDesc()).get("type") in FILE_POOLS:
                for volume in list_volumes(self.pool(pool.name())):
                    dependants[volume.backing].add(f"volume {volume.name}")
        return dependants


def upload_bytes(connection: Any, volume: Any, content: bytes, offset: int = 0) -> None:
    with open_stream(connection) as stream:
        volume.upload(stream, offset, len(content))
        for start in range(0, len(content), _CHUNK):
            stream.send(content[start : start + _CHUNK])


def upload_file(connection: Any, volume: Any, path: str) -> None:
    """Upload a file chunk by chunk, leaving its holes as holes."""
    with open(path, "rb", buffering=0) as file, open_stream(connection) as stream:
        size, position = os.fstat(file.fileno()).st_size, 0
        volume.upload(stream, 0, size, libvirt.VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM)
        while position < size:
            start, end = _next_extent(file.fileno(), position, size)
            if start > position:
                stream.sendHole(start - position, 0)
            for offset in range(start, end, _CHUNK):
                stream.send(os.pread(file.fileno(), min(_CHUNK, end - offset), offset))
            position = end


def download(connection: Any, volume: Any, *, offset: int = 0, length: int = 0) -> bytes:
    chunks = []
    with open_stream(connection) as stream:
        volume.download(stream, offset, length)
        while chunk := stream.recv(_CHUNK):
            chunks.append(chunk)
    return b"".join(chunks)


def _next_extent(descriptor: int, position: int, size: int) -> tuple[int, int]:
    try:
        start = os.lseek(descriptor, position, os.SEEK_DATA)
    except OSError as error:
        return (size, size) if error.errno == errno.ENXIO else (position, size)
    return start, os.lseek(descriptor, start, os.SEEK_HOLE)


@contextmanager
def open_stream(connection: Any) -> Iterator[Any]:
    stream = connection.newStream()
    try:
        yield stream
        stream.finish()
    except BaseException:
        with suppress(libvirt.libvirtError):
            stream.abort()
        raise
