"""The closing words of a run."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from ...module_utils.changes import Kind
from ..inventory.problems import name_some
from ..model.machine import Machine
from ..model.run import Run
from ..model.stages import Stage
from ..nodes.access import has_kilns_key
from ..output import table
from ..planning.copies import describe_ghost
from ..planning.identity import vault_advice
from ..state.folder import OVERLAY, SSH_CONFIG
from .preview import sum_up

_COMMANDS_SHOWN = 10
_UNFINISHED_ROTATION = "A rotation is unfinished, so old secrets still hold. Run the playbook rotate again."


def summarise(run: Run) -> str:
    machines = [m for m in run.machines.values() if m.selected and (m.exists or not m.leaving)]
    rows = [("NODE", "ROLE", "HYPERVISOR", "STATE", "ADDRESS"), *(_row(run, machine) for machine in machines)]
    sections = [
        f"Cluster {run.cluster.name}" + (" (check mode: nothing was changed)" if run.check_mode else ""),
        table(rows) if machines else "",
        "\n".join(
            [
                *_pending(machines),
                *([_UNFINISHED_ROTATION] if run.record.rotating else []),
                *run.notes,
                *vault_advice(run),
            ]
        ),
        "\n".join([*run.commands, *_ssh_commands(run, machines)]),
        sum_up(run) if run.check_mode else "",
    ]
    return "\n\n".join(section for section in sections if section)


def failures(run: Run, *, of_nodes: bool = True) -> list[str]:
    lines = [f"{name} did not answer: {reason}" for name, reason in run.unobserved.items()]
    unplaced = (m for m in run.machines.values() if m.hypervisor is None and not m.bare)
    if waiting := [machine.name for machine in unplaced if machine.selected and not machine.leaving]:
        lines.append(f"{name_some(waiting)}: left alone, as they may be on a hypervisor that did not answer")
    return [
        *lines,
        *run.failures,
        *(silence(machine) for machine in run.machines.values() if machine.error and of_nodes),
    ]


def silence(machine: Machine) -> str:
    """Why a node did not answer, with the last that it said."""
    if machine.bare:
        return f"{machine.name}: {machine.error}"
    tail = "\n".join(f"    {line}" for line in (machine.console or "(nothing)").splitlines())
    return f"{machine.name}: {machine.error}\n  The end of its console:\n{tail}"


def _row(run: Run, machine: Machine) -> tuple[str, ...]:
    if machine.hypervisor is None:
        state = "unknown"
    elif not machine.exists:
        is_due = run.check_mode or Stage.VMS not in run.stages or run.operation == "adopt"
        state = ("to join" if machine.bare else "to be created") if is_due else "incomplete"
    else:
        state = "no answer" if machine.error else "running" if machine.running else "stopped"
    role = machine.role.value.replace("_", " ")
    return (machine.name, role, machine.hypervisor or "?", state, machine.address or "-")


def _pending(machines: Sequence[Machine]) -> list[str]:
    lines = [
        f"{m.name}: {change}"
        for m in machines
        for kind in (Kind.RESTART, Kind.REBUILD, Kind.MOVE)
        for change in m.pending(kind)
    ]
    if any(machine.pending(Kind.RESTART) for machine in machines):
        lines.append("To restart these nodes one at a time, run again with -e cluster_allow_restart=true")
    if rebuilds := [machine.name for machine in machines if machine.pending(Kind.REBUILD)]:
        lines.append(
            f"To rebuild, erasing root disks: ansible-playbook kiln.cluster.replace --limit {','.join(rebuilds)}"
        )
    if any(machine.pending(Kind.MOVE) for machine in machines):
        lines.append("To move these nodes one at a time: ansible-playbook kiln.cluster.move")
    if any(machine.halted and not machine.ghost for machine in machines):
        lines.append("The playbook stop has shut the cluster down. To start it: ansible-playbook kiln.cluster.start")
    lines += [describe_ghost(machine) for machine in machines if machine.ghost and not machine.leaving]
    if strays := [m.name for m in machines if m.spec is None and not (m.leaving or m.ghost)]:
        lines.append(
            f"No longer in the inventory, and kept. To delete, run again with -e cluster_prune={','.join(strays)}"
        )
    return lines


def _ssh_commands(run: Run, machines: Sequence[Machine]) -> list[str]:
    names = [machine.name for machine in machines if machine.running and machine.address and has_kilns_key(machine)]
    lines = [shlex.join(["ssh", "-F", str(run.state.path / SSH_CONFIG), name]) for name in names[:_COMMANDS_SHOWN]]
    overlay = f"For your own playbooks, add: -i {shlex.quote(str(run.state.path / OVERLAY))}"
    return [*lines, overlay] if lines else []
