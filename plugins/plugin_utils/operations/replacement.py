"""Whom `replace` takes, and the note by which a second run skips the nodes that the first one rebuilt."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ...module_utils.changes import Kind
from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..model.machine import Machine
from ..model.run import Run
from ..state.folder import REPLACE_NOTE
from .steps import Steps

_FORMAT = 1


def chosen(run: Run) -> list[Machine]:
    """Only nodes that --limit names: a hypervisor in it does not bring its VMs along."""
    if not run.limited:
        raise KilnError("replace erases root disks, so it needs to be told whose: add --limit NODE,NODE")
    machines = [machine for machine in run.machines.values() if machine.name in run.selection and not machine.leaving]
    if not machines:
        raise KilnError("--limit names no node that could be replaced; name the nodes, not their hypervisor")
    if bare := [machine.name for machine in machines if machine.bare]:
        raise KilnError(
            f"{name_some(bare)}: vm_hypervisor: is none, so there is no root disk of Kiln's to swap; to start afresh, "
            "run site.yml with vm_state: absent for the machine, and then without"
        )
    if unseen := [machine.name for machine in machines if machine.hypervisor is None]:
        raise KilnError(f"{name_some(unseen)} may be on a hypervisor that did not answer; run again when it does")
    return machines


def already_rebuilt(run: Run, machines: list[Machine]) -> set[str]:
    """Those that an unfinished run for these very machines rebuilt, from the inventory as it still is."""
    noted = _noted(run)
    if noted.keys() != {machine.name for machine in machines}:
        return set()
    return {m.name for m in machines if _generation(m) > noted[m.name] and not m.pending(Kind.REBUILD)}


def begin(run: Run, machines: list[Machine]) -> None:
    generations = {machine.name: _generation(machine) for machine in machines}
    if _noted(run).keys() != generations.keys():
        run.state.write(REPLACE_NOTE, json.dumps({"format": _FORMAT, "generations": generations}))


def only_server(run: Run, steps: Steps | None) -> Machine | None:
    """If it is to be replaced. It cannot rejoin, so the cluster comes back from a backup."""
    servers = [server for server in run.control_plane if server.exists]
    is_alone = len(servers) == 1 and servers[0].name in run.selection and not run.unobserved
    return servers[0] if is_alone and steps and steps.snapshot_of else None


def note_backup(run: Run, backup: Path | None) -> None:
    """The one that the only server comes back from; None once it has."""
    note = {"format": _FORMAT, "generations": _noted(run), "backup": backup and str(backup), "restored": not backup}
    run.state.write(REPLACE_NOTE, json.dumps(note))


def noted_backup(run: Run) -> Path | None:
    file = _note(run).get("backup")
    return Path(file) if file else None


def is_restored(run: Run) -> bool:
    return bool(_note(run).get("restored"))


def is_rebuilt(run: Run, machine: Machine) -> bool:
    return _generation(machine) > _noted(run).get(machine.name, _generation(machine))


def end(run: Run) -> None:
    (run.state.path / REPLACE_NOTE).unlink(missing_ok=True)


def end_if_finished(run: Run) -> None:
    """After a good run of site.yml, which joins rebuilt nodes too. A later `replace` must not resume what is done."""
    noted = _noted(run)
    machines = [run.machines[name] for name in noted if name in run.machines]
    if (
        noted
        and not noted_backup(run)
        and all(machine.selected and _generation(machine) > noted[machine.name] for machine in machines)
    ):
        end(run)


def _generation(machine: Machine) -> int:
    return machine.found.provenance.generation if machine.found else -1


def _noted(run: Run) -> dict[str, int]:
    """The generations at the start of an unfinished run."""
    return dict(_note(run).get("generations", {}))


def _note(run: Run) -> dict[str, Any]:
    try:
        note = json.loads(run.state.read(REPLACE_NOTE) or "")
        return {**note, "generations": dict(note["generations"])} if note["format"] == _FORMAT else {}
    except (ValueError, KeyError, TypeError):
        return {}
