"""The end of a preview: the counts, and what each hypervisor will hold against what it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...module_utils.changes import Kind
from ...module_utils.sizes import format_roughly
from ..model.run import Run
from ..model.survey import Footprint, Room, Survey
from ..operations.schedule import Schedule, Verb, rebuilt_in
from ..output import table
from ..planning.identity import owner_of
from ..planning.preview import Preview

_HEADS = ("HYPERVISOR", "VMS", "CPUS", "MEMORY", "DISK")
_RARER = (Verb.MOVE, Verb.UPDATE, Verb.STOP, Verb.START)


def sum_up(run: Run) -> str:
    rows = [
        _row(name, survey, _holdings(run, name))
        for name, survey in run.surveys.items()
        if name in run.inventory.hypervisors
    ]
    return "\n\n".join([_counts(run), table([_HEADS, *rows])] if rows else [_counts(run)])


def _counts(run: Run) -> str:
    preview, turns = run.part(Preview), run.part(Schedule).turns
    # Other operations only report what waits, and `replace` rebuilds whatever it is told to.
    machines = [m for m in run.machines.values() if m.selected and not m.leaving] if run.operation == "site" else []
    restarting = {
        name for turn in turns if turn.verb in (Verb.RESTART, Verb.UPGRADE, Verb.REBOOT) for name in turn.names
    }
    hypervisors = sorted(preview.changing.intersection(run.surveys))
    counted = {
        "create": preview.creating,
        "change": preview.changing - {*preview.creating, *preview.deleting, *hypervisors},
        "restart": restarting | {machine.name for machine in machines if machine.pending(Kind.RESTART)},
        "rebuild": {*rebuilt_in(turns), *(machine.name for machine in machines if machine.pending(Kind.REBUILD))},
        "delete": preview.deleting,
    }
    rarer = {verb: {name for turn in turns if turn.verb is verb for name in turn.names} for verb in _RARER}
    rarer[Verb.MOVE] |= {machine.name for machine in machines if machine.pending(Kind.MOVE)}
    counted |= {verb: names for verb, names in rarer.items() if names}
    counts = ", ".join(f"{len(names)} to {verb}" for verb, names in counted.items())
    sentences = [
        f"Plan: {counts}.",
        f"Storage or networks change on {', '.join(hypervisors)}." if hypervisors else "",
        f"In the cluster: {', '.join(sorted(preview.addons))}." if preview.addons else "",
    ]
    return " ".join(filter(None, sentences))


def _holdings(run: Run, hypervisor: str) -> list[Footprint]:
    owner = owner_of(run)
    found = {vm.name: vm.footprint for vm in run.surveys[hypervisor].vms if vm.owner == owner}
    planned = {name: each for (home, name), each in run.part(Preview).footprints.items() if home == hypervisor}
    return [footprint for footprint in (found | planned).values() if footprint]


def _row(name: str, survey: Survey, held: Sequence[Footprint]) -> tuple[str, ...]:
    stored: Counter[str] = Counter()
    for disk in (disk for footprint in held for disk in footprint.disks.values()):
        stored[disk.storage] += disk.size
    disks = [_of_storage(storage, size, survey.room.get(storage)) for storage, size in sorted(stored.items())]
    memory = format_roughly(sum(each.memory for each in held))
    return (
        name,
        str(len(held)),
        f"{sum(each.cpus for each in held)} of {survey.cpus or '?'}",
        f"{memory} of {format_roughly(survey.memory) if survey.memory else '?'}",
        "; ".join(disks) or "-",
    )


def _of_storage(name: str, size: int, room: Room | None) -> str:
    has = f"{format_roughly(room.total)} ({format_roughly(room.free)} free now)" if room else "?"
    return f"{format_roughly(size)} of {has} in {name}"
