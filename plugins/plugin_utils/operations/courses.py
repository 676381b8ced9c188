"""What each operation brings to the one rolling procedure: its turns, and what follows them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

from ..inventory.specs import Role
from ..kubernetes.nodes import Node
from ..model.machine import Machine
from ..model.run import Run
from ..providers.backend import Intent
from . import reboots, relocation, replacement, rotation
from .restore import take_whole_cluster
from .schedule import Schedule, Sequel, Turn, Verb, replace_turns, site_turns, uncordon_turns
from .steps import Steps

Turns = Callable[[Mapping[str, Node], Collection[str]], list[Turn]]  # Given the Nodes, and the servers that are down.


@dataclass(frozen=True)
class Course:
    turns: Turns
    needs_the_api: bool
    sequel: Sequel | None = None
    begin: Callable[[], None] = lambda: None  # Once nothing can be refused any more.


def course_of(run: Run, steps: Steps | None) -> Course:
    is_sequel = run.part(Schedule).sequel is not None
    takes_members = any(machine.selected and machine.running for machine in run.members)
    match run.operation:
        case "replace" if is_sequel:
            return Course(
                lambda nodes, down: uncordon_turns(run, nodes, Verb.RESTORE), True, begin=partial(replacement.end, run)
            )
        case "replace":
            return _replace(run, steps)
        case "reboot":
            return Course(partial(reboots.reboot_turns, run), takes_members)
        case "update":
            reboots.look_for_updates(run, again=is_sequel)
            if is_sequel:
                return Course(partial(reboots.needed_reboot_turns, run), takes_members)
            return Course(partial(reboots.update_turns, run), takes_members, Sequel.TURNS)
        case "move":
            relocation.look_for_moves(run)
            resumes = bool(relocation.left_off(run, relocation.move_turns(run, {}, ())))
            return Course(
                partial(relocation.move_turns, run), takes_members and not resumes, Sequel.TURNS if resumes else None
            )
        case "rotate":
            return Course(partial(rotation.rotation_turns, run), rotation.current_pass(run).give is not None)
        case "abandon" if not is_sequel:
            relocation.check_abandonment(run)
            return Course(partial(relocation.lost_turns, run), True, Sequel.MACHINES)
    return Course(partial(site_turns, run), run.operation == "upgrade" or _site_needs_the_api(run))


def _site_needs_the_api(run: Run) -> bool:
    if any(run.machines[turn.names[0]].role is not Role.VM for turn in site_turns(run, {}, ())):
        return True
    # Then only to look for what an interrupted run left, which is not worth waiting for a cluster in trouble.
    troubled = run.failures or any(server.error for server in run.control_plane)
    concerned = any(machine.awaited or machine.leaving for machine in run.members)
    return concerned and not troubled and not run.check_mode and any(server.running for server in run.control_plane)


def _replace(run: Run, steps: Steps | None) -> Course:
    machines = replacement.chosen(run)
    server = replacement.only_server(run, steps)
    if server and (resumed := _resume_restore(run, server)):
        return resumed
    others = [machine for machine in machines if machine is not server]
    rebuilt = replacement.already_rebuilt(run, machines)
    last = [Turn(Verb.RESTORE, (server.name,), Intent.REBUILD)] if server else []
    return Course(
        lambda nodes, down: [*replace_turns(others, rebuilt, nodes, down), *last],
        any(machine.role is not Role.VM for machine in machines),
        Sequel.KUBERNETES if server else None,
        partial(replacement.begin, run, machines),
    )


def _resume_restore(run: Run, server: Machine) -> Course | None:
    """A killed run has taken the backup, and the server that it is of may be gone."""
    is_rebuilt = replacement.is_rebuilt(run, server)
    if replacement.is_restored(run):
        return Course(lambda nodes, down: [], False, Sequel.KUBERNETES, partial(take_whole_cluster, run))
    if replacement.noted_backup(run) and (is_rebuilt or not server.running):
        turn = Turn(Verb.RESTORE, (server.name,), Intent.RESTART if is_rebuilt else Intent.REBUILD, down=True)
        return Course(lambda nodes, down: [turn], False, Sequel.KUBERNETES)
    return None
