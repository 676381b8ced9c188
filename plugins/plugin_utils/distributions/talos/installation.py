"""Gives an ISO node its config, which holds the cluster's keys. Maintenance mode has no certificate to check."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from ....module_utils.changes import Kind
from ....module_utils.errors import KilnError
from ....module_utils.sizes import format_size
from ...inventory.specs import NodeSpec
from ...model.machine import Machine
from ...model.run import Run
from .bare_memory import BareMemory
from .blueprint import Blueprint, as_built, installs
from .disks import Disk
from .hardware import BareMachines, FirstMarks, Hardware
from .network import Json
from .node import NodeApi
from .patch import device_prefix
from .patches import Patches

# The root disks that Kiln has not yet seen installed, each as VM_NAME/GENERATION.
BLANK_DISKS = "talos_blank_disks"

_RECORD = threading.Lock()


def expect_installs(run: Run, machines: Sequence[Machine]) -> None:
    """Record which of these, about to get new root disks, will ask for their configs."""
    new = {_next_disk(run, machine) for machine in machines if _boots_an_iso(machine)}
    if new:
        _remember(run, _blank_disks(run) | new)


def note_installed(run: Run, machine: Machine, mark: str) -> None:
    if machine.spec and machine.spec.bare:
        BareMemory(run, machine.name).note_installed(mark)
    with _RECORD:
        if own := _blank_disks_of(run, machine):
            _remember(run, _blank_disks(run) - own)


def refuse_unless_expected(run: Run, machine: Machine) -> None:
    if machine.spec and machine.spec.bare:
        expected = not BareMemory(run, machine.name).was_installed
        remedy = "run site.yml with vm_state: absent for it, and then again without"
    else:
        own = _blank_disks_of(run, machine)
        expected = bool(own) if machine.fresh else _current_disk(machine) in own
        remedy = f"rebuild it: ansible-playbook kiln.cluster.replace --limit {machine.name}"
    if not expected:
        raise KilnError(
            f"{machine.address} answers in maintenance mode, but this node has had its config, so Kiln did not send "
            "the cluster's keys there. Find out whether another machine has the address. "
            f"If the node was reset, {remedy}"
        )


def install(blueprint: Blueprint, machine: Machine, node: NodeApi) -> None:
    spec = as_built(machine)
    if spec.bare:
        _install_bare(blueprint, spec, node)
        return
    if spec.nics[0].mac not in node.macs_in_maintenance():
        raise KilnError(
            f"the Talos at {machine.address} is another machine, without the MAC {spec.nics[0].mac}; "
            "free the address or choose another vm_ip"
        )
    disk = select_root_disk(spec, node.disks_in_maintenance())
    config = blueprint.config(spec, disk=disk, booted=node.schematic_in_maintenance() if spec.image.iso else None)
    node.install(blueprint.generator.file(config.text))


def _install_bare(blueprint: Blueprint, spec: NodeSpec, node: NodeApi) -> None:
    seen, now = blueprint.run.part(BareMachines), Hardware.of(node, None)
    if spec.name not in blueprint.run.part(FirstMarks) or seen[spec.name].identity != now.identity:
        raise KilnError(f"the Talos at {node.address} is not the machine that this run began with; run again")
    seen[spec.name] = now  # A reboot may have renamed its disks.
    node.install(blueprint.generator.file(blueprint.config(spec).text))


def select_root_disk(spec: NodeSpec, disks: Sequence[Disk]) -> Json | None:
    """A selector that matches the root disk alone, or None where the config is right without one from Kiln."""
    patches = Patches.of(spec)
    if patches.sets("machine.install.diskSelector"):
        return None
    named = patches.last("machine.install.disk")
    sized = [disk for disk in disks if disk.size == spec.root_disk.size]
    if named:
        found = [disk for disk in sized if named in (disk.path, *disk.links)]
    else:
        found = [disk for disk in sized if disk.path.startswith(device_prefix(spec))]
    if len(found) != 1:
        doubt = f"a patch names {named}, which is not" if named else "Kiln cannot tell which is"
        raise KilnError(
            f"nothing was installed: it has {', '.join(map(str, disks)) or 'no disk'}, and {doubt} its root disk of "
            f"{format_size(spec.root_disk.size)}. Give vm_disk a size that no other disk has, or choose the disk to "
            "erase with machine.install.diskSelector in talos_patches"
        )
    (root,) = found
    if not root.selectable:
        if named or root.path == f"{device_prefix(spec)}a":
            return None
        raise KilnError(f"nothing was installed: name its root disk, {root}, as machine.install.disk in talos_patches")
    return {"size": f"== {spec.root_disk.size}"} | ({"busPath": root.bus_path} if len(sized) > 1 else {})


def has_lookalike_disk(spec: NodeSpec) -> bool:
    """Whether an extra disk has the root disk's size and kind of name. SCSI and SATA share sda, sdb and so on."""
    virtio = spec.root_disk.bus == "virtio"
    alike = (disk for disk in spec.extra_disks if disk.bus is None or (disk.bus == "virtio") == virtio)
    return any(disk.size == spec.root_disk.size for disk in alike)


def _boots_an_iso(machine: Machine) -> bool:
    return bool(machine.spec and installs(machine.spec) and not machine.spec.bare)


def _blank_disks(run: Run) -> set[str]:
    if BLANK_DISKS in run.record.facts:
        return set(run.record.facts[BLANK_DISKS].split())
    # The marks of Kiln 0.1 do not say, so each of its ISO nodes counts as blank until it is seen.
    return {
        _current_disk(machine)
        for machine in run.members
        if machine.found and _boots_an_iso(machine) and not (machine.built and machine.built.adopted)
        if not any(change.field == "image" for change in machine.pending(Kind.REBUILD))
    }


def _blank_disks_of(run: Run, machine: Machine) -> set[str]:
    return {disk for disk in _blank_disks(run) if disk.rpartition("/")[0] == machine.vm_name}


def _remember(run: Run, disks: set[str]) -> None:
    run.remember(facts={BLANK_DISKS: " ".join(sorted(disks))})


def _current_disk(machine: Machine) -> str:
    return f"{machine.vm_name}/{machine.found.provenance.generation}" if machine.found else ""


def _next_disk(run: Run, machine: Machine) -> str:
    if machine.found:
        return f"{machine.vm_name}/{machine.found.provenance.generation + 1}"
    survey = run.surveys.get(machine.hypervisor or "")
    return f"{machine.vm_name}/{survey.remnants.get(machine.vm_name, 0) if survey else 0}"
