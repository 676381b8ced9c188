"""What the plans for one hypervisor's VMs share, and what they add up to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ....module_utils.libvirt.storage import Volume
from ...inventory.problems import Problems
from ...inventory.specs import DeviceSpec, DiskSpec, NicSpec, NodeSpec
from .images import Images
from .observed import Observed
from .steps import LibvirtStep


@dataclass
class Workload:
    owner: str
    observed: Observed
    pool: str
    pool_paths: Mapping[str, str]
    images: Images
    problems: Problems
    deleting: Collection[str] = ()  # The VMs that this plan deletes,
    rebuilding: Collection[str] = ()  # and those that it rebuilds.
    elsewhere: Mapping[str, str] = field(
        default_factory=dict
    )  # Who may use a file from another host, by its path here.
    items: dict[LibvirtStep, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    deleted: set[str] = field(default_factory=set)  # Paths.

    def discard(self, volume: Volume, step: LibvirtStep = LibvirtStep.OLD_DISKS) -> None:
        # An adopted VM outlives its volumes, since only its mark knows them.
        users = self.observed.users.get(volume.path, ())
        despite = [vm for vm in users if vm in self.deleting and self.observed.adopted.get(vm)] or None
        self.items[step].append({"pool": volume.pool, "name": volume.name, "state": "absent", "despite": despite})
        self.deleted.add(volume.path)

    def lets_go(self, vm: str, path: str) -> bool:
        """Whether this plan ends the VM's use of the file. Adopted VMs often share one seed."""
        seeds = (file for part, file in self.observed.adopted.get(vm, {}).items() if part.startswith("seed-"))
        return vm in self.deleting or (vm in self.rebuilding and path in seeds)


def shared_fields(spec: NodeSpec | DiskSpec | NicSpec | DeviceSpec, target: type[Any]) -> dict[str, Any]:
    """A field goes to the module's option of the same name."""
    return {option.name: getattr(spec, option.name) for option in fields(target) if hasattr(spec, option.name)}
