"""The turns of `move`, and of `abandon`, which is the move from a hypervisor that will never answer."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from copy import deepcopy

from ...module_utils.changes import Kind
from ...module_utils.errors import KilnError
from ..inventory.problems import Problems, name_some
from ..kubernetes.nodes import Node
from ..model.machine import Machine
from ..model.run import Run
from ..output import warn
from ..planning.moves import changes_hypervisor, choose_moves
from ..planning.orders import Move, Moves
from ..planning.planner import plan_machines
from ..providers.backend import Intent
from .schedule import Turn, Verb, in_order, uncordon_turns


def look_for_moves(run: Run) -> None:
    problems = Problems()
    if choose_moves(run, problems) and not problems.errors:
        plan_machines(deepcopy(run), Intent.MOVE, list(run.part(Moves)), problems)
    problems.raise_any()
    for warning in problems.warnings:
        warn(warning)


def move_turns(run: Run, nodes: Mapping[str, Node], down: Collection[str]) -> list[Turn]:
    moves = run.part(Moves)
    turns = [_turn(m, moves[m.name]) for m in in_order([run.machines[name] for name in moves], nodes, down)]
    return left_off(run, turns) or [*uncordon_turns(run, nodes, Verb.MOVE, but=moves), *turns]


def left_off(run: Run, turns: list[Turn]) -> list[Turn]:
    """Those of servers that a killed move left powered off. They come first and alone, as the API may be down."""
    off = [
        server.name
        for server in run.control_plane
        if server.spec and server.spec.state == "running" and not server.running
    ]
    return [turn for turn in turns if turn.names[0] in off]


def _turn(machine: Machine, move: Move) -> Turn:
    if not move.passage.copies:
        return Turn(Verb.TIDY, (machine.name,), Intent.MOVE, "what a move left behind", down=not machine.running)
    route = [f"{machine.found.place} -> {move.target}"] if machine.found and changes_hypervisor(machine) else []
    route += [f"{c.field}: {c.before} -> {c.after}" for c in machine.pending(Kind.MOVE) if c.field.startswith("disk ")]
    how = "live" if move.live else f"with downtime, as {move.passage.why_cold}" if machine.running else "stopped"
    detail = ", ".join([*route, how])
    return Turn(Verb.MOVE, (machine.name,), Intent.MOVE, detail, live=move.live, down=not machine.running)


def check_abandonment(run: Run) -> None:
    """Whatever would keep the nodes from being built elsewhere must show before they leave the cluster."""
    if not run.cluster.settings["cluster_abandon"]:
        raise KilnError("abandon needs to be told which hypervisor is gone for good: add -e cluster_abandon=NAME")
    if run.unobserved:
        raise KilnError(f"{name_some(run.unobserved)} did not answer either; wait for it, or abandon it too")
    if run.cluster.distribution != "none" and not any(server.found for server in run.control_plane):
        raise KilnError("no server is left; bring the cluster back with restore, and give that cluster_abandon")
    lost = [m for m in run.machines.values() if not (m.found or m.leaving or m.bare)]
    if homeless := [machine.name for machine in lost if machine.hypervisor is None]:
        raise KilnError(f"{name_some(homeless)}: vm_hypervisor: no hypervisor is left for them; add one")
    plan_machines(deepcopy(run), Intent.CONVERGE, (), Problems())
    if lost:
        homes = ", ".join(f"{machine.name} on {machine.hypervisor}" for machine in lost)
        run.notes.append(f"{'To be built' if run.check_mode else 'Built'} anew, with empty disks: {homes}")


def lost_turns(run: Run, nodes: Mapping[str, Node], down: Collection[str]) -> list[Turn]:
    lost = [m for m in run.members if not (m.exists or m.bare) and (m.hostname in nodes or m.hostname in down)]
    return [
        Turn(Verb.REMOVE, (machine.name,), detail="its hypervisor is gone") for machine in in_order(lost, nodes, down)
    ]
