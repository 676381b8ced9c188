"""Turns one VM's order into items for the modules."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ....module_utils.changes import Change, Kind, deletion
from ....module_utils.libvirt.domain_plan import compare_domain, name_clash
from ....module_utils.libvirt.domain_spec import Disk, DomainSpec, HostDevice, Nic
from ....module_utils.libvirt.domain_tuning import fault
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.storage import Volume
from ....module_utils.sizes import format_size
from ...inventory.specs import NodeSpec
from ...model.provenance import Provenance
from ...providers.backend import Intent, Order
from .observed import FOUND_VOLUMES
from .steps import LibvirtStep
from .vm_volumes import VmVolumes
from .workload import Workload, shared_fields


class VmPlan:
    def __init__(self, order: Order, volumes: Mapping[VolumeName, Volume], work: Workload) -> None:
        self._order = order
        self._volumes = VmVolumes(order, volumes, work)
        self._work = work
        self._changes: list[Change] = []
        self._domain = order.found.detail if order.found else None
        self._adopted = work.observed.adopted.get(order.vm_name, {}) if self._domain else {}

    def plan(self) -> list[Change]:
        order = self._order
        if order.intent is Intent.DELETE:
            self._delete()
        elif order.intent is Intent.RELEASE:
            self._send({"name": order.vm_name, "state": "released"})
        elif order.provenance and order.intent in (Intent.STOP, Intent.START):
            power = {"state": "running" if order.intent is Intent.START else "stopped", "autostart": order.autostart}
            self._send({"name": order.vm_name, "notes": self._notes(order.provenance), **power})
        elif order.spec and order.provenance:
            self._converge(order.spec, order.provenance)
        elif order.provenance:
            self._send({"name": order.vm_name, "notes": self._notes(order.provenance)})
        return self._changes + self._volumes.changes

    def _delete(self) -> None:
        name, items = self._order.vm_name, self._work.items
        if self._adopted:
            items[LibvirtStep.DOMAINS].append({"name": name, "state": "stopped", "force": True})
            items[LibvirtStep.ADOPTED_DOMAINS].append({"name": name, "state": "absent"})
            self._changes.append(deletion("VM"))
        elif self._domain:
            self._send({"name": name, "state": "absent"})
        self._volumes.drop_all()

    def _converge(self, node: NodeSpec, provenance: Provenance) -> None:
        if node.vm_name != self._order.vm_name:
            advice = "its disks are named after it; keep the name, or set vm_name to the old one"
            self._changes.append(Change("vm_name", self._order.vm_name, node.vm_name, Kind.REFUSED, advice=advice))
            return
        volumes = self._volumes
        if self._domain is None:
            if node.vm_name in self._work.observed.files:
                raise name_clash(node.vm_name)
            volumes.refuse_if_in_use()
        if not self._check_options(node):
            return
        arch = node.arch or self._work.observed.host.arch
        seed = volumes.seed(node, provenance.generation)
        if self._order.intent is Intent.STAGE:
            volumes.base(node, arch)
            return
        disks = volumes.disks(node, provenance.generation, arch, seed)
        ignition = None if volumes.as_found else seed if seed.endswith(".ign") else ""
        # A volume that is gone leaves the mark, or a later one of the same name would be taken for it.
        gone = {path for part, path in self._adopted.items() if not self._awaits(part, path, provenance)}
        self._send(self._domain_item(node, self._notes(provenance, gone), arch, disks, ignition))
        volumes.drop_before(provenance.generation)
        if volumes.dropped.intersection(self._adopted.values()):
            notes = self._notes(provenance, gone | volumes.dropped)
            self._work.items[LibvirtStep.ADOPTED_DOMAINS].append({"name": node.vm_name, "notes": notes})

    def _awaits(self, part: str, path: str, provenance: Provenance) -> bool:
        """Whether the adopted volume exists, or is the root disk whose loss is still to be reported."""
        return path in self._work.observed.volumes or part == f"root-{provenance.generation}"

    def _notes(self, provenance: Provenance, without: Collection[str] = ()) -> dict[str, Any]:
        listed = {part: path for part, path in self._adopted.items() if path not in without}
        return provenance.to_details() | ({FOUND_VOLUMES: listed} if listed else {})

    def _check_options(self, node: NodeSpec) -> bool:
        """Whether its devices can have their options. One that only has no effect is a warning."""
        problems = self._work.problems
        disks = {"vm_disk_options": node.root_disk, **{f"vm_extra_disks.{d.name}": d for d in node.extra_disks}}
        nics = {f"vm_nics.{nic.name}": nic for nic in node.nics}
        faults = {
            **{variable: fault(Disk(path="", **shared_fields(disk, Disk))) for variable, disk in disks.items()},
            **{variable: fault(Nic(**shared_fields(nic, Nic))) for variable, nic in nics.items()},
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
        self, node: NodeSpec, notes: dict[str, Any], arch: str, disks: list[Disk], ignition: str | None
    ) -> dict[str, Any]:
        return {
            **shared_fields(node, DomainSpec),
            "name": node.vm_name,
            "restart": self._order.intent in (Intent.RESTART, Intent.REBUILD),
            "reset": self._order.intent is Intent.REBUILD,
            "notes": notes,
            "arch": arch,
            "memory": format_size(node.memory),
            "firmware": "uefi" if arch == "aarch64" else node.firmware,
            # From its first boot on, the keys are the guest's own business.
            "enrolled_keys": node.vendor_keys if self._order.intent is Intent.REBUILD or not self._domain else None,
            "ignition": ignition,
            "disks": [vars(disk) for disk in disks],
            "nics": [shared_fields(nic, Nic) for nic in node.nics],
            "devices": [shared_fields(device, HostDevice) for device in node.devices],
        }

    def _send(self, item: dict[str, Any]) -> None:
        changes = compare_domain(
            DomainSpec.from_options(item), self._domain, self._work.observed.host, self._work.owner
        ).changes
        self._changes += changes
        if any(change.acts for change in changes):
            self._work.items[LibvirtStep.DOMAINS].append(item)
