"""The turns of `reboot`, and of `update`, which installs in one round and reboots in the next."""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..inventory.specs import Role
from ..kubernetes.api import describe_errors
from ..kubernetes.nodes import Node
from ..model.machine import Machine
from ..model.run import Run
from ..nodes.access import has_ssh
from ..nodes.system import System, ask_systems
from ..providers.backend import Intent
from ..state.folder import REBOOT_NOTE
from .schedule import Turn, Verb, batched, in_order, uncordon_turns, unfinished

_FORMAT = 1
_RESUMABLE_FOR = 86400


@dataclass
class Systems:
    by_name: dict[str, System] = field(default_factory=dict)


def reboot_turns(run: Run, nodes: Mapping[str, Node], down: Collection[str]) -> list[Turn]:
    done = _rebooted(run)
    due = [machine for machine in _chosen(run) if machine.name not in done]
    if done and (note := f"An unfinished run had rebooted {name_some(done)} already.") not in run.notes:
        run.notes.append(note)
    return [_reboot(machine) for machine in in_order(due, nodes, down)]


def note_reboot(run: Run, names: Sequence[str]) -> None:
    """So that the run after a killed one goes on from here."""
    note = {"format": _FORMAT, "time": time.time(), "selection": sorted(run.selection)}
    done = [*_rebooted(run), *names]
    if all(machine.name in done for machine in _chosen(run)):
        (run.state.path / REBOOT_NOTE).unlink(missing_ok=True)
    else:
        run.state.write(REBOOT_NOTE, json.dumps({**note, "done": done}))


def look_for_updates(run: Run, *, again: bool) -> None:
    """`again` is after the installing, when only the need of a reboot is asked."""
    running = [machine for machine in _chosen(run) if machine.running]
    managed = [machine for machine in running if machine.role is not Role.VM and not has_ssh(machine)]
    logins = [machine for machine in running if has_ssh(machine) and machine.answers]
    if managed and not logins:
        raise KilnError(f"{run.cluster.distribution} has no packages to update; set its new version, and run upgrade")
    found, errors = ask_systems(run, logins, "look" if again else "preview" if run.check_mode else "list")
    run.keep(Systems(found))
    run.failures += [f"{name} was not updated: {why}" for name, why in errors.items()]
    if again:
        return
    remarks = {
        "get a new system through the playbook upgrade": [machine.name for machine in managed],
        "have no login for Kiln, and were left alone": [m.name for m in running if m not in (*managed, *logins)],
        "have neither apt, dnf nor Flatcar's updater, and were left alone": [n for n in found if not found[n].manager],
        "can tell of an update only by fetching it": [
            n for n in found if run.check_mode and found[n].manager == "flatcar"
        ],
        "need a reboot already": [name for name in found if run.check_mode and found[name].reboot],
    }
    run.notes += [f"These {remark}: {name_some(names)}" for remark, names in remarks.items() if names]


def update_turns(run: Run, nodes: Mapping[str, Node], down: Collection[str]) -> list[Turn]:
    systems = run.part(Systems).by_name
    due = in_order([run.machines[name] for name in systems if systems[name].updates], nodes, down)
    return [
        Turn(
            Verb.UPDATE,
            tuple(m.name for m in batch),
            detail=name_some(u for m in batch for u in systems[m.name].updates),
        )
        for batch in batched(run, due)
    ]


def needed_reboot_turns(run: Run, nodes: Mapping[str, Node], down: Collection[str]) -> list[Turn]:
    reasons = {name: system.reboot for name, system in run.part(Systems).by_name.items() if system.reboot}
    left_off = [m.name for m in _chosen(run) if not m.running and unfinished(m, nodes) == Verb.REBOOT]
    due = in_order([run.machines[name] for name in (*reasons, *left_off)], nodes, down)
    return [*uncordon_turns(run, nodes, Verb.REBOOT, but=reasons), *(_reboot(m, reasons.get(m.name, "")) for m in due)]


def install_updates(run: Run, turn: Turn) -> None:
    if errors := ask_systems(run, [run.machines[name] for name in turn.names], "install")[1]:
        raise KilnError(f"Stopped at: {turn}. No later node was touched.\n" + describe_errors(errors, "\n"))


def _chosen(run: Run) -> list[Machine]:
    """With those that are off although they should run, as a killed turn may have left them."""
    machines = (machine for machine in run.machines.values() if machine.selected and machine.found)
    return [machine for machine in machines if machine.spec and machine.spec.state == "running"]


def _reboot(machine: Machine, reason: str = "") -> Turn:
    """Through the hypervisor, so that the VM also gets its stored changes and the host's current QEMU."""
    return Turn(Verb.REBOOT, (machine.name,), None if machine.bare else Intent.RESTART, reason)


def _rebooted(run: Run) -> list[str]:
    try:
        note = json.loads(run.state.read(REBOOT_NOTE) or "")
        is_ours = note["format"] == _FORMAT and note["selection"] == sorted(run.selection)
        return list(note["done"]) if is_ours and time.time() - note["time"] < _RESUMABLE_FOR else []
    except (ValueError, KeyError, TypeError):
        return []
