"""Which of the user's own task files run on which nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..model.machine import Machine
from ..model.run import Run
from .access import has_ssh


def files_for(hook: str, machines: Iterable[Machine]) -> dict[str, list[str]]:
    hooks = {machine.name: machine.spec.settings["node_hooks"].get(hook) for machine in machines if machine.spec}
    return {name: list(map(str, files)) for name, files in hooks.items() if files}


def can_run_hooks(machine: Machine) -> bool:
    """A dead node must not keep itself from being replaced or removed."""
    return machine.running and not machine.error and (machine.reached or not (has_ssh(machine) and machine.awaited))


def has_hooks(run: Run, name: str) -> bool:
    return name in run.inventory.nodes and any(run.inventory.nodes[name].settings["node_hooks"].values())


def refuse_hooks_outside(run: Run, names: Iterable[str], play_hosts: Collection[str]) -> None:
    if outside := [name for name in names if has_hooks(run, name) and name not in play_hosts]:
        raise KilnError(
            f"{name_some(outside)}: node_hooks: they run on the node, which is not in this play; "
            "add it to the play's hosts, and to --limit"
        )
