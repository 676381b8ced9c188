"""Which machines an operation takes, in which order. Nothing here touches one."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from ...module_utils.changes import Kind
from ...module_utils.errors import KilnError
from ..inventory.problems import Problems, name_some
from ..inventory.specs import Role
from ..kubernetes.nodes import Node
from ..model.machine import Machine
from ..model.run import Run
from ..providers.backend import Intent
from .quorum import Quorum
from .steps import NodeState, service_restarts
from .versions import why_unsupported


class Verb(StrEnum):
    RESTART = "restart"
    UPGRADE = "upgrade"
    REPLACE = "replace"
    REMOVE = "remove"
    RESTORE = "restore"  # The only server's replacement.
    REBOOT = "reboot"
    UPDATE = "update"
    STOP = "stop"
    START = "start"
    MOVE = "move"
    ROTATE = "rotate"
    TIDY = "tidy"  # Delete what a move left behind.
    # What is left of a turn that was killed after its work: for a rebuilt node the join, for others the uncordon.
    REJOIN = "rejoin"
    UNCORDON = "uncordon"


class Sequel(Enum):
    """What the turns make due. Each ends in another round of turns."""

    TURNS = auto()
    KUBERNETES = auto()  # The distribution's role,
    MACHINES = auto()  # and before that the VMs that are missing.


_HARMLESS = (Verb.REJOIN, Verb.UNCORDON, Verb.UPDATE, Verb.START, Verb.TIDY)
# site.yml ends these turns, whichever playbook began them.
_ENDED_BY_SITE = (Verb.RESTART, Verb.REMOVE, Verb.REPLACE, Verb.RESTORE, Verb.REBOOT, Verb.MOVE)


@dataclass(frozen=True)
class Turn:
    """Machines that are out of service together. A control-plane node is alone, unless all stop or start."""

    verb: Verb
    names: tuple[str, ...]
    intent: Intent | None = None  # What their hypervisor does, in the middle of the turn.
    detail: str = ""
    live: bool = False  # Its pods keep running.
    down: bool = False  # It is out of service already, so there is nothing to guard or drain, and perhaps no API.

    @property
    def leaves(self) -> bool:
        return self.verb in (Verb.REMOVE, Verb.REPLACE)

    @property
    def disrupts(self) -> bool:
        return self.verb not in _HARMLESS

    @property
    def drains(self) -> bool:
        return self.disrupts and not (self.live or self.down)

    @property
    def erases(self) -> bool:
        return self.leaves or self.verb is Verb.RESTORE

    def awaits_boot(self, run: Run) -> bool:
        specs = map(run.inventory.nodes.get, self.names)
        boots = self.intent in (Intent.RESTART, Intent.REBUILD, Intent.START, Intent.MOVE) or self.verb is Verb.REJOIN
        return boots and any(spec and spec.boot_timeout for spec in specs)

    def __str__(self) -> str:
        return f"{self.verb} {', '.join(self.names)}" + (f" ({self.detail})" if self.detail else "")


@dataclass
class Schedule:
    turns: list[Turn] = field(default_factory=list)
    finale: list[str] = field(default_factory=list)  # The cluster-wide upgrades, after the last turn.
    concludes: bool = False  # The distribution has the last word.
    sequel: Sequel | None = None
    ahead: list[str] = field(default_factory=list)  # The steps still to come, which run in this order or not at all.

    def start(self) -> None:
        for turn in self.turns:
            middle = [_vm_step(turn.intent, turn.names)] if turn.intent else []
            self.ahead += [f"open: {turn}", *middle, f"close: {turn}"]
        self.ahead += ["finish"] if self else []

    def advance(self, step: str) -> None:
        """Raises KilnError unless this step is next: no VM may stop because its drain was skipped."""
        if self.ahead[:1] != [step]:
            lacking = self.ahead[0] if self.ahead else "rolling plan"
            raise KilnError(f"the step '{lacking}' was skipped, so Kiln stops here; run again to go on")
        del self.ahead[0]

    def pass_if_listed(self, intent: str, names: Sequence[str]) -> None:
        if (step := _vm_step(intent, names)) in self.ahead:
            self.advance(step)

    def __bool__(self) -> bool:
        return bool(self.turns or self.finale)


def _vm_step(intent: str, names: Sequence[str]) -> str:
    return f"{intent} the VM of {', '.join(names)}"


def site_turns(run: Run, nodes: Mapping[str, Node], down: Collection[str]) -> list[Turn]:
    """The removals, then the restarts that are allowed. `down` holds the hostnames of unhealthy servers."""
    leaving = [m for m in run.members if m.leaving and m.selected and (m.exists or _is_orphan(run, m, nodes))]
    leaving.sort(key=lambda machine: (machine.hostname not in down, machine.role is Role.CONTROL_PLANE))
    turns = [Turn(Verb.REMOVE, (m.name,), Intent.DELETE if m.exists else None) for m in leaving if run.record.founded]
    restarts = service_restarts(run) if run.cluster.allow_restart else {}
    for machine in in_order([m for m in run.machines.values() if _is_up(m)], nodes, down):
        pending = machine.pending(Kind.RESTART) if run.cluster.allow_restart else []
        if pending:
            fields = ", ".join(dict.fromkeys(change.field for change in pending))
            turns.append(Turn(Verb.RESTART, (machine.name,), Intent.RESTART, f"its VM: {fields}"))
        elif restarts.get(machine.name):
            turns.append(Turn(Verb.RESTART, (machine.name,), detail=", ".join(restarts[machine.name])))
        elif unfinished(machine, nodes) in _ENDED_BY_SITE:
            turns.append(Turn(Verb.UNCORDON, (machine.name,)))
    return turns


def uncordon_turns(run: Run, nodes: Mapping[str, Node], verb: Verb, but: Collection[str] = ()) -> list[Turn]:
    """For the nodes whose turn of this kind was cut short after its work."""
    cut_short = (m for m in run.members if _is_up(m) and m.name not in but and unfinished(m, nodes) == verb)
    return [Turn(Verb.UNCORDON, (machine.name,)) for machine in cut_short]


def batched(run: Run, machines: Sequence[Machine]) -> list[Sequence[Machine]]:
    """Each server alone, and then the others in batches."""
    others = [machine for machine in machines if machine.role is not Role.CONTROL_PLANE]
    size = run.cluster.settings["cluster_upgrade_batch"]
    alone: list[Sequence[Machine]] = [[machine] for machine in machines if machine.role is Role.CONTROL_PLANE]
    return alone + [others[start : start + size] for start in range(0, len(others), size)]


def upgrade_turns(
    run: Run,
    states: Mapping[str, NodeState],
    nodes: Mapping[str, Node],
    down: Collection[str],
    cluster_wide: Collection[str] = (),
) -> list[Turn]:
    def jumps(machine: Machine) -> list[str]:
        upgrades = states.get(machine.name, NodeState()).upgrades
        return [f"{now} -> {then}" for variable, (now, then) in upgrades.items() if variable not in cluster_wide]

    _refuse_unsupported(states)
    answering = [m for m in run.members if _is_up(m) and not states[m.name].error]
    due = in_order([m for m in answering if jumps(m) or unfinished(m, nodes) == Verb.UPGRADE], nodes, down)
    batches = batched(run, due)
    return [Turn(Verb.UPGRADE, tuple(m.name for m in batch), detail=", ".join(jumps(batch[0]))) for batch in batches]


def refuse_workers_ahead(
    run: Run, turns: Sequence[Turn], states: Mapping[str, NodeState], cluster_wide: Collection[str] = ()
) -> None:
    """No kubelet may be newer than an API server."""
    due = {name for turn in turns for name in turn.names}
    behind = [
        server.name
        for server in run.control_plane
        if (server.exists or (server.hypervisor is None and not server.leaving)) and server.name not in due
        if server.name not in states
        or states[server.name].error
        or states[server.name].upgrades.keys() - set(cluster_wide)
    ]
    if behind and any(run.machines[name].role is Role.WORKER for name in due):
        raise KilnError(
            f"workers are upgraded after every control-plane node, but {name_some(behind)} would stay behind: "
            "bring it up and into --limit, or limit the run to the control plane"
        )


def replace_turns(
    machines: Sequence[Machine], rebuilt: Collection[str], nodes: Mapping[str, Node], down: Collection[str]
) -> list[Turn]:
    """`rebuilt` names those whose disks an interrupted run has already swapped."""
    ordered = in_order(machines, nodes, down)
    return [
        *(Turn(Verb.REJOIN, (m.name,)) for m in ordered if m.name in rebuilt),
        *(Turn(Verb.REPLACE, (m.name,), Intent.REBUILD) for m in ordered if m.name not in rebuilt),
    ]


def rebuilt_in(turns: Sequence[Turn]) -> list[str]:
    return [name for turn in turns if turn.intent is Intent.REBUILD for name in turn.names]


def moved_in(turns: Sequence[Turn]) -> list[str]:
    return [name for turn in turns if turn.verb is Verb.MOVE for name in turn.names]


def guard(run: Run, turn: Turn, quorum: Quorum) -> Quorum:
    """Refuse a turn that the control plane cannot afford, or give the control plane as it will be afterwards."""
    machine = run.machines[turn.names[0]]
    if machine.role is not Role.CONTROL_PLANE:
        return quorum
    if turn.verb is Verb.REPLACE and quorum.voters <= {machine.hostname}:
        raise KilnError(
            f"{machine.name} is the only server, and Kiln has no snapshot of its own to bring the cluster back from; "
            "add servers first"
        )
    if turn.leaves:
        quorum.allow_removal(machine.hostname)
    elif turn.disrupts and not turn.down:
        quorum.allow_pause(machine.hostname)
    if turn.verb is Verb.REPLACE and quorum.has_etcd and quorum.down - {machine.hostname}:
        raise KilnError(
            f"{machine.name} could not rejoin, as etcd takes no new member while one is down: "
            + quorum.describe_down(machine.hostname)
        )
    stays = turn.verb is not Verb.REMOVE and machine.spec is not None and machine.spec.state == "running"
    return quorum.with_healthy(machine.hostname) if stays else quorum.without(machine.hostname)


def stops_the_api(run: Run, turn: Turn, quorum: Quorum) -> bool:
    machine = run.machines[turn.names[0]]
    pauses = (turn.drains or turn.verb is Verb.ROTATE) and not turn.leaves and machine.role is Role.CONTROL_PLANE
    return pauses and quorum.stops_without(machine.hostname)


def _refuse_unsupported(states: Mapping[str, NodeState]) -> None:
    problems = Problems()
    for name, state in states.items():
        for variable, (running, wanted) in state.upgrades.items():
            if why := why_unsupported(running, wanted):
                problems.add(name, variable, why)
    problems.raise_any()


def in_order(machines: Sequence[Machine], nodes: Mapping[str, Node], down: Collection[str]) -> list[Machine]:
    """The control plane first, and within each role whatever is out of service already."""
    roles = list(Role)
    return sorted(machines, key=lambda m: (roles.index(m.role), m.hostname not in down, not unfinished(m, nodes)))


def _is_up(machine: Machine) -> bool:
    return machine.selected and machine.running and not machine.leaving and machine.spec is not None


def _is_orphan(run: Run, machine: Machine, nodes: Mapping[str, Node]) -> bool:
    """Its VM is known to be gone, and its Node is not, nor has another machine taken the name."""
    namesakes = [other for other in run.machines.values() if other.hostname == machine.hostname]
    return machine.hostname in nodes and not run.unobserved and len(namesakes) == 1


def unfinished(machine: Machine, nodes: Mapping[str, Node]) -> str | None:
    node = nodes.get(machine.hostname)
    return node.unfinished if node and machine.role is not Role.VM else None
