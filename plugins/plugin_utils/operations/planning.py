"""The start of a rolling operation: look, schedule, rehearse every turn against the guards, and hold the cluster."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from copy import deepcopy

from ...module_utils.changes import Change, Kind
from ...module_utils.errors import KilnError
from ..inventory.problems import Problems
from ..inventory.specs import Role
from ..kubernetes.api import Api
from ..kubernetes.nodes import Node, list_nodes
from ..kubernetes.volumes import refuse_to_lose
from ..model.run import Run
from ..output import say, warn
from ..planning.planner import plan_machines
from ..providers.backend import Intent
from .backup import check_restorable, take_backup
from .claims import claim
from .courses import Course, course_of
from .holding import hold
from .power import start_turns, stop_turns
from .quorum import Quorum
from .rolling import await_cluster
from .schedule import (
    Schedule,
    Turn,
    Verb,
    guard,
    rebuilt_in,
    refuse_workers_ahead,
    stops_the_api,
    upgrade_turns,
)
from .steps import Steps, member_steps, service_restarts

# For an API that should be up already.
_PATIENCE = 60


def plan(run: Run) -> Schedule:
    """Raises KilnError before anything has changed, if any turn would be refused."""
    steps = member_steps(run)
    if run.operation == "upgrade" and steps is None:
        raise KilnError(f"cluster {run.cluster.name} has no Kubernetes to upgrade; run site.yml first")
    if run.operation in ("stop", "start"):
        return _plan_power(run, steps)
    course = course_of(run, steps)
    if steps is None or not course.needs_the_api:
        schedule = Schedule(course.turns({}, frozenset()))
        _rehearse_rebuilds(run, schedule)
        _announce(run, schedule, None)
    else:
        with steps.connect() as api:
            schedule = _plan_for_cluster(run, steps, api, course)
    if schedule:
        claim(run)
    if not run.check_mode:
        schedule.sequel = course.sequel
        course.begin()
    return schedule


def report_restarts(run: Run, schedule: Schedule) -> None:
    """Put the restarts that will not happen where the summary finds them."""
    due = {name for turn in schedule.turns if turn.disrupts for name in turn.names}
    for name, reasons in service_restarts(run).items():
        if reasons and name not in due:
            change = Change(run.cluster.distribution, "running", ", ".join(reasons), Kind.RESTART, stored=True)
            run.machines[name].changes.append(change)


def _plan_power(run: Run, steps: Steps | None) -> Schedule:
    """Neither may depend on the API, which is down before the one and after the other."""
    schedule = Schedule(stop_turns(run) if run.operation == "stop" else start_turns(run))
    is_whole = all(server.running for server in run.control_plane if server.spec and server.spec.state == "running")
    serves = run.operation == "stop" and schedule and is_whole and any(server.running for server in run.control_plane)
    _announce(
        run, schedule, f"take an {steps.snapshot_of} snapshot" if serves and steps and steps.snapshot_of else None
    )
    if schedule:
        claim(run)
    if steps and serves and not run.check_mode:
        _before_stopping(run, steps)
    elif run.operation == "start" and not (schedule or run.check_mode):
        await_cluster(run)
    return schedule


def _before_stopping(run: Run, steps: Steps) -> None:
    with ExitStack() as stack:
        try:
            api = stack.enter_context(steps.connect())
            server = api.wait_until_ready(0)[0]
        except KilnError as error:
            warn(f"The cluster stops without a backup, as its API does not answer: {error}")
            return
        hold(run, api)
        if steps.snapshot_of:
            take_backup(run, steps, server, "before-stop")


def _plan_for_cluster(run: Run, steps: Steps, api: Api, course: Course) -> Schedule:
    ready = api.wait_until_ready(min(steps.timeout, _PATIENCE))
    nodes = list_nodes(api)
    if run.operation != "upgrade":
        _note_unfinished_upgrades(run, nodes)
        if not course.turns(nodes, frozenset()) and run.operation != "abandon":
            return Schedule()
    quorum = Quorum.observe(run, steps, api)
    if run.operation == "upgrade":
        schedule = _schedule_upgrade(run, steps, nodes, quorum)
    else:
        schedule = Schedule(course.turns(nodes, quorum.down))
    outages = _rehearse(run, schedule.turns, quorum)
    if not schedule:
        # A run may have been killed between its last node and its end.
        if run.operation == "upgrade" and not (run.check_mode or run.limited or run.failures):
            steps.conclude(run.operation)
        return schedule
    refuse_to_lose(run, api, [run.machines[name] for turn in schedule.turns if turn.erases for name in turn.names])
    if run.operation in (Verb.UPGRADE, Verb.REPLACE) and not run.restores:
        machines = [run.machines[name] for turn in schedule.turns for name in turn.names]
        steps.prepare(run.operation, [machine for machine in machines if machine.role is not Role.VM])
    _rehearse_rebuilds(run, schedule)
    restores = any(turn.verb is Verb.RESTORE for turn in schedule.turns)  # That turn takes its own.
    if restores:
        check_restorable(run)
    has_backup = restores or run.operation == "rotate"
    snapshots = steps.snapshot_of and (run.operation == "upgrade" or bool(outages)) and not has_backup
    _announce(run, schedule, f"take an {steps.snapshot_of} snapshot" if snapshots else None)
    if restores:
        warn(f"The Kubernetes API is down from the rebuild of {outages[-1]}, the only server, until its restore")
    elif outages:
        warn(f"With so few servers, the Kubernetes API is down while each of these restarts: {', '.join(outages)}")
    if not run.check_mode:
        hold(run, api)
        schedule.concludes = not restores  # Then the next round does.
        if snapshots:
            take_backup(run, steps, ready[0], "before-upgrade" if run.operation == "upgrade" else "before-restart")
        steps.begin(run.operation)
    return schedule


def _schedule_upgrade(run: Run, steps: Steps, nodes: Mapping[str, Node], quorum: Quorum) -> Schedule:
    states = steps.observe([m for m in run.members if m.running and (m.selected or m.role is Role.CONTROL_PLANE)])
    turns = upgrade_turns(run, states, nodes, quorum.down, steps.cluster_wide)
    # A lost quorum is the graver reason to refuse, so it is looked for first.
    _rehearse(run, turns, quorum)
    refuse_workers_ahead(run, turns, states, steps.cluster_wide)
    for machine in run.members:
        if machine.selected and machine.exists and machine.name not in states:
            run.notes.append(f"{machine.name} is stopped, and was not upgraded.")
    run.failures += [f"{name} was not upgraded: {state.error}" for name, state in states.items() if state.error]
    jumps = (item for state in states.values() for item in state.upgrades.items() if item[0] in steps.cluster_wide)
    finale = sorted({f"upgrade {variable} to {wanted}" for variable, (_, wanted) in jumps})
    if finale and run.limited:
        run.notes.append(f"Left for a run without --limit: {', '.join(finale)}.")
    return Schedule(turns, [] if run.limited else finale)


def _rehearse(run: Run, turns: list[Turn], quorum: Quorum) -> list[str]:
    """Gives the servers whose turns take the API down."""
    outages = []
    for turn in turns:
        if stops_the_api(run, turn, quorum):
            outages.append(turn.names[0])
        try:
            quorum = guard(run, turn, quorum)
        except KilnError as error:
            raise KilnError(f"refused to {turn.verb} {turn.names[0]}: {error}") from None
    return outages


def _rehearse_rebuilds(run: Run, schedule: Schedule) -> None:
    """A hypervisor would refuse when the disks are staged: after the cluster is claimed, and in check mode never."""
    if rebuilt := rebuilt_in(schedule.turns):
        plan_machines(deepcopy(run), Intent.STAGE, rebuilt, Problems())


def _note_unfinished_upgrades(run: Run, nodes: Mapping[str, Node]) -> None:
    for node in nodes.values():
        if node.unfinished == Verb.UPGRADE:
            run.notes.append(f"{node.name} is cordoned by an upgrade that did not end; run kiln.cluster.upgrade again.")


def _announce(run: Run, schedule: Schedule, overture: str | None) -> None:
    lines = [*filter(None, [overture]), *(_describe(run, turn) for turn in schedule.turns), *schedule.finale]
    if rebuilt := rebuilt_in(schedule.turns):
        say(f"The root disks of these nodes {'would' if run.check_mode else 'will'} be erased: {', '.join(rebuilt)}")
    if lines:
        heading = "These steps would be taken:" if run.check_mode else "These steps follow:"
        say("\n".join([heading, *(f"  {number}. {line}" for number, line in enumerate(lines, 1))]))


def _describe(run: Run, turn: Turn) -> str:
    if run.machines[turn.names[0]].role is Role.VM or member_steps(run) is None:
        return str(turn)
    end = "take Kubernetes off" if run.machines[turn.names[0]].bare else "delete the VM"
    move = "migrate, wait until healthy" if turn.live else "drain, stop, copy, start, wait until healthy, uncordon"
    stages = {
        Verb.REMOVE: f"drain, remove from the cluster, {end}" if turn.intent else "remove from the cluster",
        Verb.RESTORE: "drain, back up, swap the disk, restore, rejoin the other nodes, wait until healthy",
        Verb.MOVE: "copy" if turn.down else move,
        Verb.ROTATE: "give it the new secrets, wait until healthy",
        Verb.TIDY: "delete",
        Verb.UPDATE: "install, wait until healthy",
        Verb.STOP: "shut down",
        Verb.START: "wait until healthy",
        Verb.REPLACE: "stage the new disk, drain, remove from the cluster, swap the disk, rejoin, wait until healthy",
        Verb.REJOIN: "join, wait until healthy",
        Verb.UNCORDON: "wait until healthy, uncordon",
    }
    return f"{turn}: {stages.get(turn.verb, f'drain, {turn.verb}, wait until healthy, uncordon')}"
