"""The one call that makes a VM. It carries the mark, so that no interruption leaves a VM that is nobody's."""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..errors import KilnError
from . import properties, tasks
from .api import Api, ProxmoxError
from .directory import Directory
from .disks import allocation
from .layout import DEFAULTS, describe, lay_out
from .names import Listing
from .notes import Managed
from .seeds import SEED_SLOT
from .vm import Vm
from .wanted import ROOT, Disk, Wanted

# The last is the cluster's file system, which decides a race between two nodes.
_ID_IS_TAKEN = re.compile(r"(VM|CT) \d+ already exists|config file already exists|/\d+\.conf' failed: File exists")
_MAX_LOST_RACES = 200


class Creation(NamedTuple):
    path: str
    parameters: Mapping[str, object]


class Ids:
    """Hands out free VMIDs. Proxmox reserves none, so the creating call is what decides a race."""

    def __init__(self, directory: Directory, reserved: Iterable[int]) -> None:
        self._directory = directory
        self._reserved = set(reserved)
        self._untried: Iterator[int] | None = None
        self._lock = threading.Lock()

    def take(self) -> int:
        with self._lock:
            self._untried = self._untried or itertools.count(int(self._directory.api.get("cluster/nextid")))
            used = self._directory.census.used_ids
            return next(vmid for vmid in self._untried if vmid not in used and vmid not in self._reserved)

    def claim(self, request: Callable[[int], Creation], vmid: int, *, pinned: bool) -> int:
        """Send the request for `vmid` and, unless that id is pinned, for others until one is free."""
        for _ in range(_MAX_LOST_RACES):
            try:
                tasks.run(self._directory.api, "POST", *request(vmid))
                return vmid
            except ProxmoxError as error:
                if not _ID_IS_TAKEN.search(str(error)):
                    raise
                if pinned:
                    raise KilnError(f"the VMID {vmid} belongs to another guest; choose another") from None
            vmid = self.take()
        raise KilnError(f"{_MAX_LOST_RACES} VMIDs in a row were taken by guests that the token cannot see; pin one")


def root_disk(wanted: Wanted) -> Disk:
    if wanted.root is None:
        raise KilnError("a new root disk needs root_disk, with its storage")
    return wanted.root


def staged_volume(pattern: str, node: str, files: Listing) -> str:
    """The volume that `image` or `iso` names. Another VM's disk is taken at its word."""
    volume = files.newest(pattern) if re.search(":(iso|import)/", pattern) else pattern
    if volume is None:
        raise KilnError(f"there is no {pattern} on {node}; stage it first, with kiln.cluster.proxmox_image")
    return volume


def newborn(wanted: Wanted, template: Vm | None, vmid: int = 0, image: str | None = None) -> Vm:
    """The VM with only its root disk and its mark, or as it comes from its template."""
    if template:
        managed, config = _clone_managed(wanted, template), dict(template.options)
    else:
        root = root_disk(wanted)
        managed = _first_managed(wanted, f"{root.bus or 'scsi'}0")
        config = {managed.root: allocation(root, managed.root, image or wanted.image)}
        if wanted.seed and wanted.seed.delivery == "iso":
            config[SEED_SLOT] = "none,media=cdrom"
    return Vm(vmid, wanted.node, config={**config, "description": describe(wanted, Vm(vmid, wanted.node), managed)})


def create_request(wanted: Wanted, vmid: int, files: Listing) -> Creation:
    """A VM with an imported or a blank root disk. Its seed needs the VMID, and follows."""
    if wanted.iso:
        staged_volume(wanted.iso, wanted.node, files)
    vm = newborn(wanted, None, vmid, staged_volume(wanted.image, wanted.node, files) if wanted.image else None)
    options = {**DEFAULTS, **vm.config, **lay_out(wanted, vm, None, files).options}
    if wanted.pool:
        # The right to tag comes from the pool, and the VM is not in it yet.
        options.update(pool=wanted.pool, tags="")
    given = {key: value for key, value in options.items() if value}
    return Creation(f"nodes/{wanted.node}/qemu", {**given, "vmid": vmid})


def clone_request(wanted: Wanted, vmid: int, template: Vm) -> Creation:
    root = template_disks(template)[0]
    if wanted.root and wanted.root.bus not in (None, properties.family(root)):
        raise KilnError(f"the template {template.name} boots from {root}; leave the root disk's bus unset")
    check_clone_kind(wanted, template)
    parameters: dict[str, object] = {
        **clone_target(wanted, vmid, template),
        "name": wanted.name,
        "description": newborn(wanted, template, vmid).config["description"],
        "full": bool(wanted.full_clone),
    }
    if wanted.full_clone and wanted.root:
        parameters.update(storage=wanted.root.storage, format=wanted.root.format)
    return Creation(f"{template.path}/clone", parameters)


def check_clone_kind(wanted: Wanted, template: Vm) -> None:
    if not (wanted.full_clone or template.has_linked_clones):
        raise KilnError(f"the storage of the template {template.name} has no linked clones; set full_clone: true")


def clone_target(wanted: Wanted, vmid: int, template: Vm) -> dict[str, object]:
    return {"newid": vmid, "pool": wanted.pool, "target": None if template.node == wanted.node else wanted.node}


def template_disks(template: Vm) -> list[str]:
    if not template.disk_slots:
        raise KilnError(f"the template {template.name} has no disk")
    return template.disk_slots


def storages_written(wanted: Wanted, template: Vm | None) -> set[str]:
    """The storages on which making the VM's disks puts load."""
    named = {disk.storage for disk in (*([wanted.root] if wanted.root else []), *wanted.disks) if disk.storage}
    return named | ({template.drives[slot].storage for slot in template.disk_slots} if template else set())


def _first_managed(wanted: Wanted, root: str) -> Managed:
    return Managed(
        root=root,
        generation=wanted.generation or 0,
        source=wanted.image or wanted.iso or "",
        seeded=wanted.seed is not None,
        disks={ROOT: {"storage": wanted.root.storage, "size": wanted.root.size}} if wanted.root else {},
    )


def _clone_managed(wanted: Wanted, template: Vm) -> Managed:
    root, *inherited = template_disks(template)
    return replace(
        _first_managed(wanted, root),
        inherited=inherited,
        nics={nic.name: slot for nic, slot in zip(wanted.nics or (), template.nics)},
        protected_by_template=template.config.get("protection") == "1",
    )


def destroy(api: Api, vm: Vm) -> None:
    """Delete a stopped VM with the disks that it owns, and its entries in HA and backup jobs."""
    if vm.managed.protected_by_template:
        api.write("PUT", f"{vm.path}/config", {"protection": False})
    tasks.run(api, "DELETE", vm.path, {"purge": True})
