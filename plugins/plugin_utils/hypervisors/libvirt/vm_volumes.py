"""One VM's disks and seed: which to make, grow, attach and delete."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import Any

from ....module_utils.changes import Change, Kind, creation, deletion
from ....module_utils.errors import KilnError
from ....module_utils.libvirt.adopted import listing, stated_disk, stated_size
from ....module_utils.libvirt.domain_devices import owned, read_disk
from ....module_utils.libvirt.domain_plan import Domain
from ....module_utils.libvirt.domain_spec import Disk
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.overlays import compare_size, is_unfinished
from ....module_utils.libvirt.storage import Volume, files_of
from ....module_utils.libvirt.xml import child
from ....module_utils.sizes import MIB, format_size
from ...inventory.specs import DiskSpec, NodeSpec
from ...providers.backend import Intent, Order
from .steps import LibvirtStep
from .workload import Workload, shared_fields

_MISSING_ROOT = Change("disk root", "missing", "present", Kind.REBUILD, advice="its volume was deleted")
_STAYS = "Kiln does not convert a disk; keep its format"


class VmVolumes:
    def __init__(self, order: Order, volumes: Mapping[VolumeName, Volume], work: Workload) -> None:
        self._order = order
        self._volumes = volumes
        self._work = work
        self._domain: Domain | None = order.found.detail if order.found else None
        config, live = self._domain.views() if self._domain else (None, None)
        self._open_files: set[str] = set() if live is None else files_of(live)
        devices = owned(child(config, "devices"), "disk") if config is not None else {}
        read = read_disk if config is None or listing(config) is None else stated_disk
        self._attached = {name: read(name, element) for name, element in devices.items()}
        self._adopted = work.observed.adopted.get(order.vm_name, {}) if self._domain else {}
        self._renews = order.intent in (Intent.STAGE, Intent.REBUILD)
        # Until it is replaced, an adopted guest keeps the root disk and the seed that it came with, or none.
        self.as_found = bool(self._domain and order.provenance and order.provenance.built.adopted and not self._renews)
        self.changes: list[Change] = []
        self.dropped: set[str] = set()  # Paths, also those that are left to another user.

    def disks(self, node: NodeSpec, generation: int, arch: str, seed: str) -> list[Disk]:
        disks = [self._root(node, generation, arch), *map(self._extra, node.extra_disks)]
        disks += self._cdroms(node, arch, seed)
        return disks + self._leftover_disks({disk.name for disk in disks})

    def drop_all(self) -> None:
        for name, volume in self._volumes.items():
            self._drop(name, volume)

    def drop_before(self, generation: int) -> None:
        for name, volume in self._volumes.items():
            if name.kind in ("root", "seed") and int(name.detail) < generation:
                self._drop(name, volume)

    def refuse_if_in_use(self) -> None:
        """For a new VM, which would take over the disks that bear its name."""
        for name, volume in self._volumes.items():
            if name.disk and (users := self._work.observed.users.get(volume.path)):
                raise KilnError(f"its disk {volume.path} is used by the VM {users[0]}; choose another vm_name")

    def _find(self, part: str) -> Volume | None:
        return next((volume for name, volume in self._volumes.items() if name.part == part), None)

    def _locate(self, part: str, suffix: str, storage: str | None) -> tuple[dict[str, Any], str]:
        """A new volume's pool and name, as the start of a module item, and its path."""
        pool = storage or self._work.pool
        if pool not in self._work.pool_paths:
            raise KilnError(f"the hypervisor has no active pool of files named {pool}; make it, or correct vm_storage")
        name = str(VolumeName(self._order.vm_name, part, self._work.owner, suffix))
        return {"pool": pool, "name": name}, posixpath.join(self._work.pool_paths[pool], name)

    def seed(self, node: NodeSpec, generation: int) -> str:
        """The seed's path, if there is one. Once the VM exists, it stays as it is."""
        if self.as_found:
            return ""
        present = self._find(f"seed-{generation}")
        if present and present.physical and self._domain and not self._renews:
            return present.path
        files = self._order.seed({})
        if not files:
            return ""
        item, path = self._locate(f"seed-{generation}", "ign" if "ignition" in files else "iso", None)
        if present and present.path != path:
            self._work.discard(present, LibvirtStep.FALSE_STARTS)
        if "ignition" in files:
            self._work.items[LibvirtStep.IGNITION].append({**item, "content": files["ignition"]})
        else:
            self._work.items[LibvirtStep.SEEDS].append(
                {**item, **{name.replace("-", "_"): text for name, text in files.items()}}
            )
        if self._domain:
            self.changes.append(creation("seed", item["name"]))
        return path

    def base(self, node: NodeSpec, arch: str) -> str:
        try:
            return self._work.images.path_of(node.image, arch)
        except KilnError as error:
            self._work.problems.add(node.name, "vm_image", str(error))
            return ""

    def _root(self, node: NodeSpec, generation: int, arch: str) -> Disk:
        part = f"root-{generation}"
        present = self._find(part)
        if self._domain and not self._renews:
            return self._disk(node.root_disk, part, present, None)
        # Left by an interrupted run, or by `virsh undefine`. Only one that was never written to may go.
        base = None if node.image.iso else self.base(node, arch)
        if present and present.backing != (base or ""):
            if present.physical >= MIB:
                raise KilnError(
                    f"its disk {present.path} holds data but is not built on vm_image; "
                    "delete that volume, or restore vm_image"
                )
            self._work.discard(present, LibvirtStep.FALSE_STARTS)
            present = None
        return self._disk(node.root_disk, part, present, base)

    def _extra(self, wanted: DiskSpec) -> Disk:
        return self._disk(wanted, f"disk-{wanted.name}", self._find(f"disk-{wanted.name}"), None)

    def _disk(self, wanted: DiskSpec, part: str, present: Volume | None, base: str | None) -> Disk:
        label, disk_format = f"disk {wanted.name}", wanted.format or "qcow2"
        attached = None if self._renews and wanted.name == "root" else self._attached.get(wanted.name)
        if present and present.path == self._adopted.get(part) and (not attached or attached.path == present.path):
            return self._adopted_disk(wanted, present, attached)
        if attached and not present and wanted.name == "root" and self.as_found:
            if part in self._adopted:
                self.changes.append(_MISSING_ROOT)
            else:
                self._work.notes.append(f"{self._order.name}: {label} is in no pool of files; Kiln leaves it as it is")
            return attached
        item, path = self._locate(part, disk_format, wanted.storage)
        item |= {"size": format_size(wanted.size), "format": disk_format}
        if attached and attached.path != (present.path if present else path):
            # An external snapshot or a copy made by hand: the data is there now, not in Kiln's volume.
            self._work.notes.append(
                f"{self._order.name}: {label} was moved to {attached.path}; Kiln leaves it as it is"
            )
            return attached
        if present is None and path in self._work.observed.volumes:
            raise KilnError(f"{path} was adopted under another name; give the {label} a name that no disk has had")
        if present is None and attached and wanted.name == "root":
            self.changes.append(_MISSING_ROOT)
        elif present is None or (is_unfinished(present, disk_format) and present.path == path):
            self._work.items[LibvirtStep.DISKS].append({**item, "base": base})
            self.changes.append(creation(f"{label} volume", item["size"]))
        elif present.name != item["name"]:
            self.changes.append(Change(label, present.path, path, Kind.REFUSED, advice=_STAYS))
        else:
            self._resize(wanted, present, disk_format)
            if present.path != path:
                self.changes.append(Change(label, present.pool, item["pool"], Kind.MOVE))
                path = present.path
        return Disk(**{**shared_fields(wanted, Disk), "path": path, "format": disk_format})

    def _adopted_disk(self, wanted: DiskSpec, present: Volume, attached: Disk | None) -> Disk:
        """It keeps its name, and its pool and format need not be stated."""
        stored = "qcow2" if present.format == "qcow2" else "raw"
        disk_format = attached.format if attached else wanted.format or stored
        if wanted.format not in (None, disk_format):
            self.changes.append(
                Change(f"disk {wanted.name}", disk_format, str(wanted.format), Kind.REFUSED, advice=_STAYS)
            )
        if wanted.storage not in (None, present.pool):
            self.changes.append(Change(f"disk {wanted.name}", present.pool, str(wanted.storage), Kind.MOVE))
        if wanted.size != stated_size(present.capacity):
            self._resize(wanted, present, stored)
        return Disk(**{**shared_fields(wanted, Disk), "path": present.path, "format": disk_format})

    def _resize(self, wanted: DiskSpec, present: Volume, disk_format: str) -> None:
        backing = self._work.observed.volumes.get(present.backing)
        variable = "vm_disk" if wanted.name == "root" else f"vm_extra_disks.{wanted.name}"
        if changes := compare_size(variable, present.capacity, wanted.size, backing.capacity if backing else 0):
            self.changes += changes
            item = {"pool": present.pool, "name": present.name, "size": format_size(wanted.size), "format": disk_format}
            self._work.items[LibvirtStep.DISKS].append(item)

    def _cdroms(self, node: NodeSpec, arch: str, seed: str) -> list[Disk]:
        if self._domain and not self._renews:
            installer = self._attached["installer"].path if "installer" in self._attached else ""
        else:
            installer = self.base(node, arch) if node.image.iso else ""
        media = {"seed": seed if seed.endswith(".iso") else "", "installer": installer}
        if self.as_found and "seed" in self._attached:
            media["seed"] = self._attached["seed"].path
        return [Disk(name, path, "cdrom") for name, path in media.items() if path]

    def _leftover_disks(self, wanted: set[str]) -> list[Disk]:
        """Disks that left the inventory stay attached until they are pruned."""
        order, kept = self._order, []
        stays_up = order.intent is Intent.CONVERGE and order.spec and order.spec.state == "running"
        in_use = self._open_files if stays_up else set()
        for name, volume in self._volumes.items():
            if name.kind != "disk" or name.detail in wanted:
                continue
            entry = f"{order.name}/{name.detail}"
            if name.detail not in order.prune_disks:
                self._work.notes.append(
                    f"{order.name}: the disk {name.detail} left the inventory and is kept. "
                    f"To delete it: -e cluster_prune={entry}"
                )
                kept += [self._attached[name.detail]] if name.detail in self._attached else []
            elif volume.path in in_use:
                self._work.notes.append(
                    f"{order.name}: the disk {name.detail} goes once the VM has restarted; "
                    f"keep cluster_prune={entry} until then"
                )
            else:
                self._drop(name, volume)
        return kept

    def _drop(self, name: VolumeName, volume: Volume) -> None:
        observed = self._work.observed
        self.dropped.add(volume.path)
        if holder := self._work.elsewhere.get(volume.path):
            self._work.notes.append(f"{volume.path} is kept: it may be the very file that {holder} uses")
            return
        others = (vm for vm in observed.users.get(volume.path, ()) if not self._domain or vm != self._order.vm_name)
        users = [f"VM {vm}" for vm in others if not self._work.lets_go(vm, volume.path)]
        users += [f"volume {overlay}" for overlay in observed.overlays.get(volume.path, ())]
        if users:
            self._work.notes.append(f"{volume.path} is kept: it is used by {', '.join(users)}")
        elif volume.path not in self._work.deleted:
            self._work.discard(volume)
            self.changes.append(deletion(f"disk {name.disk}" if name.disk else "seed", _described(name, volume)))


def _described(name: VolumeName, volume: Volume) -> str:
    return f"{format_size(volume.capacity)} at {volume.path}" if name.disk else volume.path
