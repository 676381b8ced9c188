"""Directory pools. A pool has no metadata, so its mark is a UUID that follows from its owner and name."""

from __future__ import annotations

import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..changes import Change, Kind, creation, deletion
from ..errors import KilnError
from ..frame import ResourcePlan
from .connection import find, libvirt, still_needed
from .storage import FILE_POOLS, refresh
from .xml import parse, render, tag

POOL_FORMAT = 1
IMAGES_FOLDER = "/var/lib/libvirt/images"


@dataclass(frozen=True)
class Pool:
    name: str
    uuid: str
    type: str
    path: str
    active: bool
    autostart: bool

    def belongs_to(self, owner: str) -> bool:
        return self.uuid in (_uuid(owner, self.name, made_folder=True), _uuid(owner, self.name, made_folder=False))


def describe_pool(pool: Any) -> Pool:
    root = parse(pool.XMLDesc())
    path = root.findtext("target/path", "")
    return Pool(
        pool.name(), pool.UUIDString(), root.get("type", ""), path, bool(pool.isActive()), bool(pool.autostart())
    )


def default_path(name: str) -> str:
    return posixpath.join(IMAGES_FOLDER, name)


def compare_pool(name: str, path: str | None, found: Pool | None, owner: str) -> list[Change]:
    """Somebody else's pool may be used as it is, but is never changed."""
    label = f"pool {name}"
    if found is None:
        return [creation(label, path or default_path(name))]
    if found.type not in FILE_POOLS:
        return [Change(label, found.type, "dir", Kind.REFUSED, advice="overlays need a pool of files; choose another")]
    if path and posixpath.normpath(path) != found.path:
        return [
            Change(label, found.path, path, Kind.REFUSED, advice="a pool cannot move; keep its path, or name another")
        ]
    if not found.belongs_to(owner):
        advice = f"it is not Kiln's to change; run `virsh pool-start {name}`"
        return [] if found.active else [Change(label, "inactive", "active", Kind.REFUSED, advice=advice)]
    return [
        *([] if found.active else [Change(label, "inactive", "active")]),
        *([] if found.autostart else [Change(f"{label} autostart", "false", "true")]),
    ]


def plan_pool(connection: Any, item: dict[str, Any], owner: str, in_use: str) -> ResourcePlan:
    name = item["name"]
    pool = find(connection.storagePoolLookupByName, name)
    found = describe_pool(pool) if pool else None
    if item["state"] == "absent":
        return _plan_deletion(pool, found, owner, in_use) if found else ResourcePlan()
    path = found.path if found else item["path"] or default_path(name)

    def apply() -> None:
        defined = pool or _define(connection, name, path, owner)
        if not defined.isActive():
            made_folder = defined.UUIDString() == _uuid(owner, name, made_folder=True)
            defined.create(libvirt.VIR_STORAGE_POOL_CREATE_WITH_BUILD if made_folder else 0)
        defined.setAutostart(True)

    return ResourcePlan(compare_pool(name, item["path"], found, owner), apply, {"path": path})


@contextmanager
def passing_pool(connection: Any, name: str, folder: str, flags: int = 0) -> Iterator[Any]:
    """A transient pool, which serves a folder's files as volumes."""
    pool = find(connection.storagePoolLookupByName, name)  # Left by a run that was killed.
    if pool and not pool.isPersistent():
        pool.destroy()
    document = tag("pool", tag("name", name), tag("target", tag("path", folder)), type="dir")
    pool = connection.storagePoolCreateXML(render(document), flags)
    try:
        yield pool
    finally:
        pool.destroy()


def pool_xml(name: str, path: str, pool_uuid: str | None = None) -> str:
    target = tag("target", tag("path", path), tag("permissions", tag("mode", "0711")))
    return render(tag("pool", tag("name", name), tag("uuid", pool_uuid) if pool_uuid else None, target, type="dir"))


def _uuid(owner: str, name: str, *, made_folder: bool) -> str:
    """Also remembers whether the folder was there before, in which case it outlives the pool."""
    folder = "made" if made_folder else "found"
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"urn:kiln:pool:{POOL_FORMAT}:{owner}:{name}:{folder}"))


def _define(connection: Any, name: str, path: str, owner: str) -> Any:
    # A pool starts only on a folder that exists: the one way to ask libvirt whether it does.
    try:
        connection.storagePoolCreateXML(pool_xml(name, path, _uuid(owner, name, made_folder=False)))
        made_folder = False
    except libvirt.libvirtError:
        made_folder = True
    return connection.storagePoolDefineXML(pool_xml(name, path, _uuid(owner, name, made_folder=made_folder)))


def _plan_deletion(pool: Any, found: Pool, owner: str, in_use: str) -> ResourcePlan:
    if not found.belongs_to(owner):
        raise KilnError(f"the pool was not made by Kiln for the owner {owner}, so it is not deleted")
    if found.active:
        refresh(pool)
        if names := pool.listVolumes():
            return still_needed("pool", f"it still holds {', '.join(sorted(names)[:5])}", in_use)

    def apply() -> None:
        persistent = pool.isPersistent()
        if found.active:
            pool.destroy()
        if found.uuid == _uuid(owner, found.name, made_folder=True):
            try:
                pool.delete()  # Removes the folder, and only an empty one.
            except libvirt.libvirtError as error:
                if "No such file" not in str(error):
                    raise
        if persistent:
            pool.undefine()

    return ResourcePlan([deletion("pool")], apply)
