"""Turns one VM's order into items for the modules."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ....module_utils.changes import Change, Kind, creation, deletion
from ....module_utils.errors import KilnError
from ....module_utils.libvirt.domain_devices import owned, read_disk
from ....module_utils.libvirt.domain_plan import compare_domain, name_clash
from ....module_utils.libvirt.domain_spec import Disk, DomainSpec, HostDevice, Nic
from ....module_utils.libvirt.domain_tuning import fault
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.overlays import compare_size, is_unfinished
from ....module_utils.libvirt.storage import Volume, files_of
from ....module_utils.libvirt.xml import child, parse
from ....module_utils.sizes import MIB, format_size
from ...inventory.problems import Problems
from ...inventory.specs import DeviceSpec, DiskSpec, NicSpec, NodeSpec
from ...model.provenance import Provenance
from ...providers.backend import Intent, Order
from .images import Images
from .observed import Observed
from .steps import LibvirtStep


@dataclass
class Workload:
    """What the plans for one hypervisor's VMs share, and what they add up to."""

    owner: str
    observed: Observed
    pool: str
    pool_paths: Mapping[str, str]
    images: Images
    problems: Problems
    items: dict[LibvirtStep, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    deleted: set[str] = field(default_factory=set)  # Paths.

    def discard(self, volume: Volume, step: LibvirtStep = LibvirtStep.OLD_DISKS) -> None:
        self.items[step].append({"pool": volume.pool, "name": volume.name, "state": "absent"})
        self.deleted.add(volume.path)


class VmPlan:
    def __init__(self, order: Order, volumes: Mapping[VolumeName, Volume], work: Workload) -> None:
        self._order = order
        self._volumes = volumes
        self._work = work
        self._changes: list[Change] = []
        self._domain = order.found.detail if order.found else None
        devices = owned(child(parse(self._domain.config), "devices"), "disk") if self._domain else {}
        self._attached = {name: read_disk(name, element) for name, element in devices.items()}
        self._renews = order.intent in (Intent.STAGE, Intent.REBUILD)

    def plan(self) -> list[Change]:
        order = self._order
        if order.intent is Intent.DELETE:
            self._delete()
        elif order.spec and order.provenance:
            self._converge(order.spec, order.provenance)
        elif order.provenance:
            self._send({"name": order.vm_name, "notes": order.provenance.to_details()})
        return self._changes

    def _delete(self) -> None:
        if self._domain:
            self._send({"name": self._order.vm_name, "state": "absent"})
        for name, volume in self._volumes.items():
            self._drop(name, volume)

    def _converge(self, node: NodeSpec, provenance: Provenance) -> None:
        if node.vm_name != self._order.vm_name:
            advice = "its disks are named after it; keep the name, or set vm_name to the old one"
            self._changes.append(Change("vm_name", self._order.vm_name, node.vm_name, Kind.REFUSED, advice=advice))
            return
        if self._domain is None and node.vm_name in self._work.observed.files:
            raise name_clash(node.vm_name)
        if not self._check_options(node):
            return
        arch = node.arch or self._work.observed.host.arch
        seed = self._seed(node, provenance.generation)
        if self._order.intent is Intent.STAGE:
            self._base(node, arch)
            return
        disks = [self._root(node, provenance.generation, arch), *map(self._extra, node.extra_disks)]
        disks += self._cdroms(node, arch, seed)
        disks += self._leftover_disks({disk.name for disk in disks})
        self._send(self._domain_item(node, provenance, arch, disks, seed if seed.endswith(".ign") else ""))
        for name, volume in self._volumes.items():
            if name.kind in ("root", "seed") and int(name.detail) < provenance.generation:
                self._drop(name, volume)

    def _check_options(self, node: NodeSpec) -> bool:
        """Whether its devices can have their options. One that only has no effect is a warning."""
        problems = self._work.problems
        disks = {"vm_disk_options": node.root_disk, **{f"vm_extra_disks.{d.name}": d for d in node.extra_disks}}
        nics = {f"vm_nics.{nic.name}": nic for nic in node.nics}
        faults = {
            **{variable: fault(Disk(path="", **_shared_fields(disk, Disk))) for variable, disk in disks.items()},
            **{variable: fault(Nic(**_shared_fields(nic, Nic))) for variable, nic in nics.items()},
        }
        for variable, problem in faults.items():
            if problem:
                problems.add(node.name, variable, problem)
        idle = [
            *((variable, "backup", "makes no backups") for variable, disk in disks.items() if not disk.backup),
            *((variable, "firewall", "has none for a NIC") for variable, nic in nics.items() if nic.firewall),
            *((f"vm_devices.{d.name}", "pcie", "picks the port itself") for d in node.devices if d.pcie is not None),
        ]
        for variable, option, reason in idle:
            problems.warn(node.name, variable, f"{option} has no effect on libvirt, which {reason}; remove it")
        return not any(faults.values())

    def _domain_item(
        self, node: NodeSpec, provenance: Provenance, arch: str, disks: list[Disk], ignition: str
    ) -> dict[str, Any]:
        return {
            **_shared_fields(node, DomainSpec),
            "name": node.vm_name,
            "restart": self._order.intent in (Intent.RESTART, Intent.REBUILD),
            "reset": self._order.intent is Intent.REBUILD,
            "notes": provenance.to_details(),
            "arch": arch,
            "memory": format_size(node.memory),
            "firmware": "uefi" if arch == "aarch64" else node.firmware,
            # From its first boot on, the keys are the guest's own business.
            "enrolled_keys": node.vendor_keys if self._renews or not self._domain else None,
            "ignition": ignition,
            "disks": [vars(disk) for disk in disks],
            "nics": [_shared_fields(nic, Nic) for nic in node.nics],
            "devices": [_shared_fields(device, HostDevice) for device in node.devices],
        }

    def _send(self, item: dict[str, Any]) -> None:
        changes = compare_domain(
            DomainSpec.from_options(item), self._domain, self._work.observed.host, self._work.owner
        ).changes
        self._changes = changes + self._changes
        if any(change.acts for change in changes):
            self._work.items[LibvirtStep.DOMAINS].append(item)

    def _find(self, part: str) -> Volume | None:
        return next((volume for name, volume in self._volumes.items() if name.part == part), None)

    def _locate(self, part: str, suffix: str, storage: str | None) -> tuple[dict[str, Any], str]:
        """A new volume's pool and name, as the start of a module item, and its path."""
        pool = storage or self._work.pool
        if pool not in self._work.pool_paths:
            raise KilnError(f"the hypervisor has no active pool of files named {pool}; make it, or correct vm_storage")
        name = str(VolumeName(self._order.vm_name, part, self._work.owner, suffix))
        return {"pool": pool, "name": name}, posixpath.join(self._work.pool_paths[pool], name)

    def _seed(self, node: NodeSpec, generation: int) -> str:
        """The seed's path, if there is one. Once the VM exists, it stays as it is."""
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
            self._changes.append(creation("seed", item["name"]))
        return path

    def _base(self, node: NodeSpec, arch: str) -> str:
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
        base = None if node.image.iso else self._base(node, arch)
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
        item, path = self._locate(part, disk_format, wanted.storage)
        item |= {"size": format_size(wanted.size), "format": disk_format}
        attached = None if self._renews and wanted.name == "root" else self._attached.get(wanted.name)
        if attached and attached.path != (present.path if present else path):
            # An external snapshot or a copy made by hand: the data is there now, not in Kiln's volume.
            self._work.notes.append(
                f"{self._order.name}: {label} was moved to {attached.path}; Kiln leaves it as it is"
            )
            return attached
        if present is None and attached and wanted.name == "root":
            advice = "its volume was deleted"
            self._changes.append(Change(label, "missing", "present", Kind.REBUILD, advice=advice))
        elif present is None or (is_unfinished(present, disk_format) and present.path == path):
            self._work.items[LibvirtStep.DISKS].append({**item, "base": base})
            self._changes.append(creation(f"{label} volume", item["size"]))
        elif present.path != path:
            advice = "Kiln does not move or convert a disk; keep its storage and format"
            self._changes.append(Change(label, present.path, path, Kind.REFUSED, advice=advice))
        else:
            backing = self._work.observed.volumes.get(present.backing)
            variable = "vm_disk" if wanted.name == "root" else f"vm_extra_disks.{wanted.name}"
            changes = compare_size(variable, present.capacity, wanted.size, backing.capacity if backing else 0)
            self._changes += changes
            self._work.items[LibvirtStep.DISKS] += [item] if changes else []
        return Disk(**{**_shared_fields(wanted, Disk), "path": path, "format": disk_format})

    def _cdroms(self, node: NodeSpec, arch: str, seed: str) -> list[Disk]:
        if self._domain and not self._renews:
            installer = self._attached["installer"].path if "installer" in self._attached else ""
        else:
            installer = self._base(node, arch) if node.image.iso else ""
        media = {"seed": seed if seed.endswith(".iso") else "", "installer": installer}
        return [Disk(name, path, "cdrom") for name, path in media.items() if path]

    def _leftover_disks(self, wanted: set[str]) -> list[Disk]:
        """Disks that left the inventory stay attached until they are pruned."""
        order, kept = self._order, []
        stays_up = order.intent is Intent.CONVERGE and order.spec and order.spec.state == "running"
        in_use = files_of(parse(self._domain.live)) if stays_up and self._domain and self._domain.live else set()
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
        users = [
            f"VM {vm}" for vm in observed.users.get(volume.path, ()) if not self._domain or vm != self._order.vm_name
        ]
        users += [f"volume {overlay}" for overlay in observed.overlays.get(volume.path, ())]
        if users:
            self._work.notes.append(f"{volume.path} is kept: it is used by {', '.join(users)}")
        else:
            self._work.discard(volume)
            self._changes.append(deletion(f"disk {name.disk}" if name.disk else "seed", _described(name, volume)))


def _described(name: VolumeName, volume: Volume) -> str:
    return f"{format_size(volume.capacity)} at {volume.path}" if name.disk else volume.path


def _shared_fields(spec: NodeSpec | DiskSpec | NicSpec | DeviceSpec, target: type[Any]) -> dict[str, Any]:
    """A field goes to the module's option of the same name."""
    return {option.name: getattr(spec, option.name) for option in fields(target) if hasattr(spec, option.name)}
