"""Whom `replace` takes, and the note by which a second run skips the nodes that the first one rebuilt."""

from __future__ import annotations

import json

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..run import Machine, Run

_NOTE = "replace.json"
_FORMAT = 1


def chosen(run: Run) -> list[Machine]:
    """Only nodes that --limit names: a hypervisor in it does not bring its VMs along."""
    if not run.limited:
        raise KilnError("replace erases root disks, so it needs to be told whose: add --limit NODE,NODE")
    machines = [machine for machine in run.machines.values() if machine.name in run.selection and not machine.leaving]
    if not machines:
        raise KilnError("--limit names no node that could be replaced; name the nodes, not their hypervisor")
    if unseen := [machine.name for machine in machines if machine.hypervisor is None]:
        raise KilnError(f"{name_some(unseen)} may be on a hypervisor that did not answer; run again when it does")
    return machines


def already_rebuilt(run: Run, machines: list[Machine]) -> set[str]:
    before, now = _noted(run, machines), _generations(machines)
    return {name for name, generation in (before or {}).items() if now[name] > generation}


def begin(run: Run, machines: list[Machine]) -> None:
    if _noted(run, machines) is None:
        run.state.write(_NOTE, json.dumps({"format": _FORMAT, "generations": _generations(machines)}))


def end(run: Run) -> None:
    (run.state.path / _NOTE).unlink(missing_ok=True)


def _generations(machines: list[Machine]) -> dict[str, int]:
    return {machine.name: machine.found.provenance.generation if machine.found else -1 for machine in machines}


def _noted(run: Run, machines: list[Machine]) -> dict[str, int] | None:
    """The generations at the start of an unfinished run for these very machines. Without it, all are replaced."""
    try:
        note = json.loads(run.state.read(_NOTE) or "")
        same = note["format"] == _FORMAT and note["generations"].keys() == {machine.name for machine in machines}
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return dict(note["generations"]) if same else None
