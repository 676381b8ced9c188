"""What mounts.sh and disks.sh are told of a guest's disks, and what their answers mean."""

from __future__ import annotations

from collections.abc import Collection

from ...module_utils.changes import Change, creation
from ..firstboot.cloud_init import merged
from ..firstboot.parts import CONFIG, read_parts
from ..inventory.specs import NodeSpec
from ..model.machine import Machine
from ..output import warn

_DONE = {"formatted": "file system on {}", "mounted": "mount point of {}"}
_UNDONE = {
    "occupied": "it holds {}, and Kiln formats only a blank disk; remove `filesystem` or `mount`, or erase it yourself",
    "covers": "{} has files, which the disk would hide; move them away, or choose another mount",
    "lacks": "the node has no mkfs.{}; install it with vm_user_data, or choose ext4",
    "unmountable": "it could not be formatted or mounted at {}; see `dmesg` on the node",
}


def disk_inputs(machine: Machine, spec: NodeSpec) -> dict[str, str]:
    disks = [*([spec.root_disk] if _may_grow_root(spec) else []), *spec.extra_disks]
    before = machine.found.footprint.disks if machine.found and not machine.fresh else {}
    grown = (disk.name for disk in disks if disk.name in before and before[disk.name].size < disk.size)
    mounts = (f"{disk.name}:{disk.filesystem or ''}:{disk.mount}" for disk in spec.extra_disks if disk.mount)
    return {"disks": " ".join(disk.name for disk in disks), "grown": " ".join(grown), "mounts": " ".join(mounts)}


def disk_changes(name: str, words: Collection[str]) -> list[Change]:
    failed = [word.partition(":")[2] for word in words if word.startswith("ungrown:")]
    for disk in failed:
        warn(f"{name}: the disk {disk} has grown, but Kiln could not grow its file system; do that by hand")
    grown = (word.partition(":")[2] for word in words if word.startswith("grown:"))
    return [
        Change(f"file system on {disk}", "as before", "as large as its disk") for disk in grown if disk not in failed
    ]


def mount_changes(words: Collection[str]) -> list[Change]:
    said = [word.split(":") for word in words if word.count(":") == 2]
    return [creation(_DONE[what].format(disk), detail) for what, disk, detail in said if what in _DONE]


def mount_failures(name: str, words: Collection[str]) -> list[str]:
    said = [word.split(":") for word in words if word.count(":") == 2]
    return [
        f"{name}: vm_extra_disks: {disk}: {_UNDONE[what].format(why)}" for what, disk, why in said if what in _UNDONE
    ]


def _may_grow_root(spec: NodeSpec) -> bool:
    """Not where the user has told cloud-init to leave it."""
    config = merged(read_parts(spec.user_data), CONFIG) if spec.first_boot == "cloud-init" else {}
    growpart = config.get("growpart")
    mode = growpart.get("mode") if isinstance(growpart, dict) else None
    return mode not in ("off", "false", False) and config.get("resize_rootfs") is not False
