"""Chooses where the VMs that need a move go, and names all that stands in their way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...module_utils.changes import Kind
from ...module_utils.sizes import format_roughly
from ..inventory.problems import Problems, name_some
from ..inventory.specs import NodeSpec
from ..model.machine import Machine
from ..model.run import Run
from ..providers.backend import Intent, Passage
from ..providers.registry import backends
from .orders import Move, Moves, order_for
from .outages import destinations
from .placement import place
from .planner import request_for
from .preview import Preview

_VARIABLE = "vm_hypervisor"


def choose_moves(run: Run, problems: Problems) -> Moves:
    """The run keeps them, for the orders."""
    movers = [m for m in run.machines.values() if m.selected and m.pending(Kind.MOVE) and not m.leaving]
    _check_strays(run, problems)
    ways = {machine.name: _open_ways(run, machine, problems) for machine in movers}
    targets = _targets(run, ways)
    moves = Moves()
    for machine in (machine for machine in movers if machine.name in targets):
        passage = ways[machine.name][targets[machine.name]]
        moves[machine.name] = Move(targets[machine.name], passage, live=machine.running and not passage.why_cold)
    _check_room(run, moves, problems)
    _warn_of_servers_together(run, moves, problems)
    _preview(run, moves)
    run.keep(moves)
    return moves


def changes_hypervisor(machine: Machine) -> bool:
    return any(change.field == _VARIABLE for change in machine.pending(Kind.MOVE))


def _check_strays(run: Run, problems: Problems) -> None:
    for machine in run.machines.values():
        evacuated = machine.hypervisor in run.cluster.settings["cluster_evacuate"]
        if evacuated and machine.selected and machine.found and (machine.spec is None or machine.leaving):
            advice = "run site.yml to remove it" if machine.leaving else "add it again, or name it in cluster_prune"
            problems.add(machine.name, "cluster_evacuate", f"only the inventory's nodes can move; {advice}")
    for name in run.unobserved.keys() & run.cluster.settings["cluster_evacuate"]:
        problems.add(name, "cluster_evacuate", "it does not answer; if it is gone for good, run the playbook abandon")


def _open_ways(run: Run, machine: Machine, problems: Problems) -> dict[str, Passage]:
    """By target. With none, the problems are those of the first."""
    home = machine.hypervisor or ""
    names = destinations(run, run.inventory.nodes[machine.name]) if changes_hypervisor(machine) else (home,)
    ways = {name: _passage(run, machine, name) for name in names}
    if not ways:
        problems.add(machine.name, "cluster_evacuate", "no other hypervisor of its kind is left; add one")
    elif all(way.obstacles for way in ways.values()):
        for variable, message in ways[names[0]].obstacles:
            problems.add(machine.name, variable, f"cannot move to {names[0]}: {message}")
    return {name: way for name, way in ways.items() if not way.obstacles}


def _passage(run: Run, machine: Machine, target: str) -> Passage:
    hypervisors = run.inventory.hypervisors
    if target not in run.surveys:
        return Passage([(_VARIABLE, "it does not answer; run again when it does")])
    if hypervisors[target].kind != hypervisors[machine.hypervisor or target].kind:
        return Passage([(_VARIABLE, "it is of another kind; add a new node there, and remove this one")])
    run.keep(Moves({machine.name: Move(target)}))
    order = order_for(run, machine, Intent.MOVE)
    if order is None:
        return Passage([(_VARIABLE, "it has no VM")])
    return backends()[hypervisors[target].kind].passage(request_for(run, run.secrets.id, target, [order]), order)


def _targets(run: Run, ways: Mapping[str, Mapping[str, Passage]]) -> dict[str, str]:
    """As new VMs are placed, and the largest first."""
    staying = [machine for machine in run.machines.values() if machine.spec and machine.found]
    homes = {m.name: m.hypervisor or "" for m in staying if not (m.name in ways and changes_hypervisor(m))}
    free = {name: survey.free_memory for name, survey in run.surveys.items()}
    nodes: list[NodeSpec] = []
    for machine in staying:
        spec = machine.spec and replace(machine.spec, hypervisors=tuple(ways.get(machine.name, ())))
        nodes += [replace(spec, memory=_memory(machine))] if spec else []
    nodes.sort(key=lambda node: -node.memory)
    return {name: home for name, home in place(nodes, homes, free, homes.keys()).items() if ways.get(name)}


def _memory(machine: Machine) -> int:
    if machine.found and machine.running:
        return machine.found.footprint.memory
    return machine.spec.memory if machine.spec and machine.spec.state == "running" else 0


def _check_room(run: Run, moves: Moves, problems: Problems) -> None:
    for target in sorted({move.target for move in moves.values()}):
        survey, names = run.surveys[target], [name for name in moves if moves[name].target == target]
        arriving = [run.machines[name] for name in names if changes_hypervisor(run.machines[name])]
        if survey.memory and (memory := sum(map(_memory, arriving))) > survey.free_memory:
            lack = f"{format_roughly(memory)} of memory, and {target} has {format_roughly(survey.free_memory)} free"
            problems.add(_names(arriving), "vm_memory", f"the move needs {lack}; make room, or add a hypervisor")
        for storage, size in sum((Counter(moves[name].passage.needs) for name in names), Counter[str]()).items():
            if (room := survey.room.get(storage)) and room.total and size > room.free:
                lack = f"{format_roughly(size)} in {storage}, and {target} has {format_roughly(room.free)} free there"
                problems.add(name_some(names), "vm_storage", f"the move needs {lack}; make room, or name another")


def _warn_of_servers_together(run: Run, moves: Moves, problems: Problems) -> None:
    servers = [server for server in run.control_plane if server.found and not server.bare]
    homes = {
        server.name: moves[server.name].target if server.name in moves else server.hypervisor for server in servers
    }
    for home in sorted({move.target for move in moves.values()}):
        together = [run.machines[name] for name in homes if homes[name] == home]
        if len(together) > 1 and any(m.name in moves and changes_hypervisor(m) for m in together):
            problems.warn(_names(together), _VARIABLE, f"these servers will share {home}, and fail together with it")


def _preview(run: Run, moves: Moves) -> None:
    footprints = run.part(Preview).footprints
    for name, move in moves.items():
        if (found := run.machines[name].found) and found.hypervisor != move.target:
            footprints |= {(found.hypervisor, found.name): None, (move.target, found.name): found.footprint}


def _names(machines: Sequence[Machine]) -> str:
    return name_some(machine.name for machine in machines)
