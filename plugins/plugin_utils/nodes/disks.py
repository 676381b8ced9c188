"""What disks.sh is told of a guest's disks, and what its answer means."""

from __future__ import annotations

from collections.abc import Collection

from ...module_utils.changes import Change
from ..firstboot.cloud_init import merged
from ..firstboot.parts import CONFIG, read_parts
from ..inventory.specs import NodeSpec
from ..model.machine import Machine
from ..output import warn


def disk_inputs(machine: Machine, spec: NodeSpec) -> dict[str, str]:
    disks = [*([spec.root_disk] if _may_grow_root(spec) else []), *spec.extra_disks]
    before = machine.found.footprint.disks if machine.found and not machine.fresh else {}
    grown = (disk.name for disk in disks if disk.name in before and before[disk.name].size < disk.size)
    return {"disks": " ".join(disk.name for disk in disks), "grown": " ".join(grown)}


def disk_changes(name: str, words: Collection[str]) -> list[Change]:
    failed = [word.partition(":")[2] for word in words if word.startswith("ungrown:")]
    for disk in failed:
        warn(f"{name}: the disk {disk} has grown, but Kiln could not grow its file system; do that by hand")
    grown = (word.partition(":")[2] for word in words if word.startswith("grown:"))
    return [
        Change(f"file system on {disk}", "as before", "as large as its disk") for disk in grown if disk not in failed
    ]


def _may_grow_root(spec: NodeSpec) -> bool:
    """Not where the user has told cloud-init to leave it."""
    config = merged(read_parts(spec.user_data), CONFIG) if spec.first_boot == "cloud-init" else {}
    growpart = config.get("growpart")
    mode = growpart.get("mode") if isinstance(growpart, dict) else None
    return mode not in ("off", "false", False) and config.get("resize_rootfs") is not False
