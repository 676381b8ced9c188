"""Which of the cluster's marked VMs are its machines, and which are left over from a move or a dead host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..model.machine import Machine
from ..model.record import Record
from ..model.run import Run
from ..model.survey import FoundVm


def living(run: Run, owner: str | None) -> list[FoundVm]:
    """Where it cannot be told which of two copies is the VM, both are listed."""
    copies: dict[tuple[str, str], list[FoundVm]] = defaultdict(list)
    dead = ghosts(run, owner)
    for vm in _owned(run, owner):
        if not any(vm is ghost for ghost in dead):
            copies[vm.name, vm.id].append(vm)
    return [vm for same in copies.values() for vm in _current(same)]


def ghosts(run: Run, owner: str | None) -> list[FoundVm]:
    """The VMs that were on a hypervisor when it was abandoned. Their marks have not heard of that."""
    owned = _owned(run, owner)
    records = (vm.provenance.record for vm in owned)
    abandoned = max(records, key=lambda record: (record.epoch, record.serial), default=Record()).abandoned
    return [vm for vm in owned if vm.provenance.record.epoch < abandoned.get(vm.place, 0)]


def describe_ghost(machine: Machine) -> str:
    power = "It runs, with that node's addresses; site.yml stops it" if machine.running else "It is stopped"
    return (
        f"{machine.name} is an old VM that came back with an abandoned hypervisor. {power}. "
        f"To delete it: site.yml -e cluster_prune={machine.name}"
    )


def _owned(run: Run, owner: str | None) -> list[FoundVm]:
    return [vm for survey in run.surveys.values() for vm in survey.vms if vm.owner == owner]


def _current(copies: Sequence[FoundVm]) -> Sequence[FoundVm]:
    """Kiln's moves say in the old copy's mark where it went. After someone else's, only power tells."""
    places = {vm.hypervisor for vm in copies}
    stayed = [vm for vm in copies if vm.provenance.moving_to not in places - {vm.hypervisor}]
    active = [vm for vm in copies if vm.running and not vm.paused]
    best = stayed if len(stayed) == 1 else active
    return best if len(best) == 1 and all(vm is best[0] for vm in active) else copies
