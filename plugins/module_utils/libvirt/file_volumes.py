"""Small private volumes that hold a document, such as a seed."""

from __future__ import annotations

from collections.abc import Callable

from ..changes import Change, creation
from ..frame import ResourcePlan
from .connection import libvirt
from .storage import Storage, download, upload_bytes


def plan_file_volume(
    storage: Storage, pool: str, name: str, holds: Callable[[bytes], bool], build: Callable[[], bytes]
) -> ResourcePlan:
    """Write what `build` makes, unless `holds` accepts the present content."""
    volume = storage.volume(pool, name)
    if volume and holds(download(storage.connection, volume)):
        return ResourcePlan(values={"path": volume.path()})
    step = ResourcePlan([Change("content", "as before", "new") if volume else creation("volume")])

    def apply() -> None:
        content = build()
        if volume:
            volume.delete()  # An upload overwrites without truncating.
        created = storage.create(pool, name, 0, "raw")
        try:
            upload_bytes(storage.connection, created, content)
        except libvirt.libvirtError:
            storage.abandon(created)
            raise
        step.values["path"] = created.path()

    step.apply = apply
    return step
