"""The rolling procedure. A turn is opened, its hypervisor does its part if it has one, and the turn is closed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from ...module_utils.errors import KilnError
from ..inventory.specs import Role
from ..kubernetes.api import Api, describe_errors
from ..kubernetes.drain import drain
from ..kubernetes.nodes import cordon, delete_node, heartbeats, list_nodes, uncordon, wait_for_nodes
from ..kubernetes.volumes import refuse_to_lose
from ..model.machine import Machine
from ..model.run import Run
from ..nodes.waiting import NotYet, for_each, wait_for
from ..output import say
from . import replacement
from .backup import take_backup
from .holding import give_up_lease, hold
from .quorum import Quorum
from .reboots import install_updates, note_reboot
from .restore import restore_only_server
from .rotation import current_pass
from .schedule import Turn, Verb, guard
from .steps import Steps, member_steps

# The last turn's server may need a moment to catch up with its peers.
_SETTLING = 30


def open_turn(run: Run, turn: Turn) -> None:
    """Guard the quorum, and take the machines out of service."""
    say(f"  {turn}")
    steps, machines = member_steps(run), _members(run, turn)
    if steps is None or not machines or not turn.disrupts:
        return
    if not turn.down:
        _take_out(run, steps, turn, machines)
    elif turn.verb is Verb.STOP and machines[0].role is Role.CONTROL_PLANE:
        give_up_lease(run, for_good=True)
    # A hypervisor that keeps a VM up would undo a shutdown that it had not ordered.
    stopping = [
        m for m in machines if turn.intent and not turn.live and m.running and not (m.found and m.found.kept_up)
    ]
    _on_each(turn, stopping, steps.shut_down)


def _take_out(run: Run, steps: Steps, turn: Turn, machines: Sequence[Machine]) -> None:
    with steps.connect() as api:
        api.wait_until_ready(steps.timeout)
        hold(run, api)
        _guard(run, steps, api, turn)
        # An earlier turn's pods may have got new volumes here.
        refuse_to_lose(run, api, machines if turn.erases else ())
        if turn.drains:
            _drain(run, api, turn, machines)
            # Again, because a drain can take minutes.
            _guard(run, steps, api, turn)
        if turn.leaves:
            steps.leave(api, machines[0])
            api.servers = [server for server in api.servers if server is not machines[0]]
            delete_node(api, machines[0].hostname, steps.timeout)
        elif turn.verb is Verb.RESTORE:
            replacement.note_backup(run, take_backup(run, steps, machines[0], "before-replace", to_restore=True))


def close_turn(run: Run, turn: Turn) -> None:
    """Do what is left for the guest or the distribution, and put the machines back in service once they are healthy."""
    if turn.verb is Verb.UPDATE:
        install_updates(run, turn)
    elif turn.verb is Verb.RESTORE and (backup := replacement.noted_backup(run)):
        restore_only_server(run, backup)
        replacement.note_backup(run, None)
        return
    steps = member_steps(run)
    machines = [machine for machine in _members(run, turn) if machine.running]
    if steps and machines and turn.verb is not Verb.REMOVE:
        _put_back(run, steps, turn, machines)
    if run.operation == "reboot":
        note_reboot(run, turn.names)


def _put_back(run: Run, steps: Steps, turn: Turn, machines: Sequence[Machine]) -> None:
    with steps.connect() as api:
        if turn.verb is Verb.UPGRADE:
            _on_each(turn, machines, steps.upgrade)
        elif turn.verb in (Verb.RESTART, Verb.REBOOT) and turn.intent is None:
            _on_each(turn, machines, steps.restart if turn.verb is Verb.RESTART else steps.reboot)
        elif turn.verb is Verb.ROTATE and (give := current_pass(run).give):
            _on_each(turn, machines, give)
        elif turn.verb in (Verb.REPLACE, Verb.REJOIN):
            _on_each(turn, machines, lambda machine: steps.join(api, machine))
        # Servers that start may need the workers' pods to become Ready, so that is asked at the end.
        _gate(steps, api, turn, machines, ready=turn.verb is not Verb.START)
        for machine in machines:
            if (turn.disrupts and not turn.live) or turn.verb in (Verb.START, Verb.ROTATE):
                steps.note_restart(machine)
            uncordon(api, machine.hostname)


def await_cluster(run: Run) -> None:
    """The end of `start`."""
    machines = [machine for machine in run.members if machine.awaited]
    if (steps := member_steps(run)) and machines:
        with steps.connect() as api:
            api.wait_until_ready(steps.timeout)
            _gate(steps, api, Turn(Verb.START, tuple(machine.name for machine in machines)), machines, fresh=False)


def _members(run: Run, turn: Turn) -> list[Machine]:
    return [machine for machine in run.members if machine.name in turn.names]


def _guard(run: Run, steps: Steps, api: Api, turn: Turn) -> None:
    def affordable() -> None:
        try:
            guard(run, turn, Quorum.observe(run, steps, api))
        except KilnError as error:
            raise NotYet(f"refused to {turn.verb} {turn.names[0]}: {error}") from None

    if run.machines[turn.names[0]].role is Role.CONTROL_PLANE:
        wait_for("a control plane that can spare a node", affordable, timeout=min(steps.timeout, _SETTLING))


def _drain(run: Run, api: Api, turn: Turn, machines: Sequence[Machine]) -> None:
    nodes = list_nodes(api)
    registered = [machine for machine in machines if machine.hostname in nodes]
    for machine in registered:
        cordon(api, nodes[machine.hostname], turn.verb.value)
    # The pods of a cluster's only node have nowhere to go, and those of a stopped VM have ended already.
    occupied = [machine for machine in registered if machine.running and len(nodes) > 1]
    timeout = run.cluster.settings["cluster_drain_timeout"]
    try:
        _on_each(turn, occupied, lambda machine: drain(api, machine.hostname, timeout))
    except KilnError:
        for machine in registered:
            if not nodes[machine.hostname].unfinished:
                with suppress(KilnError):
                    uncordon(api, machine.hostname)
        raise


def _gate(
    steps: Steps, api: Api, turn: Turn, machines: Sequence[Machine], *, ready: bool = True, fresh: bool = True
) -> None:
    """Healthy means: a server's own API and etcd answer, the kubelet has reported since now, and the Node is Ready."""

    def serving(machine: Machine) -> None:
        api.check_ready(machine)
        if steps.has_etcd and machine.hostname not in steps.etcd_members(api):
            raise NotYet("it is not a voting member of etcd")

    def wait_until_serving(machine: Machine) -> None:
        wait_for("its API server", lambda: serving(machine), timeout=steps.timeout)

    _, errors = for_each("the health gate", [m for m in machines if m.role is Role.CONTROL_PLANE], wait_until_serving)
    if not errors:
        beats = heartbeats(api)
        since = {machine.hostname: beats.get(machine.hostname, "") for machine in machines if fresh}
        # Where the user brings the CNI, any Ready node shows that it has been installed.
        ready = ready and (steps.has_cni() or any(node.ready for node in list_nodes(api).values()))
        _, errors = wait_for_nodes(api, machines, ready=ready, timeout=steps.timeout, since=since)
    if errors:
        logs = [steps.diagnose(machine) for machine in machines if machine.name in errors]
        raise KilnError("\n".join([_stopped(turn, errors), *logs]))


def _on_each(turn: Turn, machines: Sequence[Machine], work: Callable[[Machine], None]) -> None:
    _, errors = for_each(str(turn), machines, work)
    if errors:
        raise KilnError(_stopped(turn, errors))


def _stopped(turn: Turn, errors: dict[str, str]) -> str:
    return f"Stopped at: {turn}. No later node was touched; mend this and run again.\n" + describe_errors(errors, "\n")
