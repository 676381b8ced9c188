"""Swapping a VM's root disk. The mark keeps the old generation until the end, so an interrupted swap starts over."""

from __future__ import annotations

from dataclasses import replace

from . import creating, notes, tasks, updating
from .compare import rebuilt_slots
from .creating import Creation, Ids
from .directory import Directory
from .disks import allocation
from .names import Listing
from .vm import Vm
from .wanted import Wanted


def swap_root(directory: Directory, ids: Ids, wanted: Wanted, vm: Vm, template: Vm | None, files: Listing) -> Vm:
    api, slot = directory.api, vm.managed.root
    # All that can be missing is found before the old disk goes.
    source = creating.staged_volume(wanted.image, vm.node, files) if wanted.image else None
    if wanted.iso:
        creating.staged_volume(wanted.iso, vm.node, files)
    donor = _donor(directory, ids, wanted, vm, template) if template and template.node != vm.node else None
    if template:
        source = (donor or template).drives[creating.template_disks(template)[0]].volume
    disk = allocation(creating.root_disk(wanted), slot, source)
    if vm.running or vm.is_kept_up:
        vm = directory.read(updating.shut_down(api, vm))
    if doomed := rebuilt_slots(wanted, vm):
        tasks.run(api, "POST", f"{vm.path}/config", {"delete": ",".join(doomed), "force": True, "digest": vm.digest})
    tasks.run(api, "POST", f"{vm.path}/config", {slot: disk})
    if donor := donor or find_donor(directory, wanted.owner, vm):
        creating.destroy(directory.api, donor)
    return directory.read(vm)


def _donor(directory: Directory, ids: Ids, wanted: Wanted, vm: Vm, template: Vm) -> Vm:
    """Proxmox copies a disk only from a VM on the same node, so the template is cloned there for the moment."""
    if leftover := find_donor(directory, wanted.owner, vm):
        creating.destroy(directory.api, leftover)

    def request(vmid: int) -> Creation:
        managed = notes.Managed(protected_by_template=template.config.get("protection") == "1")
        mark = notes.marked(wanted.owner, vmid, {"donor_for": vm.vmid}, managed)
        description = notes.write(f"Holds the next root disk of {vm.name} while that is being replaced.", mark)
        target = creating.clone_target(replace(wanted, node=vm.node), vmid, template)
        own = {"name": _donor_name(vm), "description": description, "full": not template.has_linked_clones}
        return Creation(f"{template.path}/clone", {**target, **own})

    return directory.read(Vm(ids.claim(request, ids.take(), pinned=False), vm.node))


def _donor_name(vm: Vm) -> str:
    return f"kiln-donor-{vm.vmid}"


def find_donor(directory: Directory, owner: str, vm: Vm) -> Vm | None:
    namesakes = directory.read_surviving(directory.census.candidates(_donor_name(vm)))
    return next((other for other in namesakes if other.is_owned_by(owner)), None)
