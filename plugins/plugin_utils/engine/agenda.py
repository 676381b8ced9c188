"""The few plain facts by which playbooks choose their next step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..model.run import Run
from ..model.stages import Stage
from ..nodes.doubts import Doubts
from ..nodes.hooks import can_run_hooks, files_for, has_hooks
from ..operations.rotation import Progress
from ..operations.schedule import Schedule, Sequel, Turn, Verb, moved_in, rebuilt_in
from .queue import Queue
from .store import RunStore
from .verdict import kubernetes_roles


@dataclass
class Agenda:
    """It has a file of its own, so that a lookup need not load the whole run."""

    leads: list[str] = field(default_factory=lambda: ["all"])  # A play needs hosts, even for --syntax-check.
    distribution: str | None = None
    busy: dict[str, str] = field(default_factory=dict)  # The kind of each hypervisor that has work.
    busy_kinds: list[str] = field(default_factory=list)
    has_chores: bool = False  # On machines that are no VMs.
    has_work: bool = False
    destroy_is_unproven: bool = False
    record_is_stale: bool = False
    nodes_are_up: bool = False
    addresses_wanted: bool = False
    addresses_doubted: bool = False
    consoles_wanted: bool = False
    kubernetes_roles: list[str] = field(default_factory=list)
    rolls: bool = False
    to_stage: list[str] = field(default_factory=list)
    moves_to_stage: list[str] = field(default_factory=list)
    builds_next: bool = False
    joins_next: bool = False
    rolls_next: bool = False
    turns: list[dict[str, Any]] = field(default_factory=list)
    passes: list[str] = field(default_factory=list)
    may_change: bool = False
    kubernetes_is_due: bool = False
    hand_over: list[dict[str, Any]] = field(default_factory=list)  # Each node's name and its connection variables.
    before_kubernetes: dict[str, list[str]] = field(default_factory=dict)  # Task files by node.

    @property
    def round_has_work(self) -> bool:
        return self.rolls or self.record_is_stale or self.joins_next or self.rolls_next

    @classmethod
    def load(cls, store: RunStore) -> Agenda:
        return store.read("agenda") or cls()

    def save(self, store: RunStore) -> None:
        store.write("agenda", self)

    @classmethod
    def of(cls, run: Run) -> Agenda:
        machines, schedule = run.machines.values(), Schedule() if run.check_mode else run.part(Schedule)
        busy = {name: run.inventory.hypervisors[name].kind for name in run.part(Queue).busy}
        arrivals = run.part(Arrivals)
        nodes_are_up = any(machine.running or (machine.leaving and machine.exists) for machine in machines)
        return cls(
            leads=_leads(run),
            distribution=run.cluster.distribution,
            busy=busy,
            busy_kinds=sorted(set(busy.values())),
            has_chores=bool(run.part(Queue).chores),
            has_work=bool(run.part(Queue)),
            destroy_is_unproven=run.may_change and not (run.gone or run.failures or run.unobserved),
            record_is_stale=run.may_change and run.records.stale,
            nodes_are_up=nodes_are_up,
            addresses_wanted=any(machine.running and machine.address is None for machine in machines),
            addresses_doubted=bool(run.part(Doubts).names),
            consoles_wanted=any(machine.error and machine.console is None for machine in machines),
            kubernetes_roles=kubernetes_roles(run),
            rolls=bool(schedule),
            to_stage=rebuilt_in(schedule.turns),
            moves_to_stage=moved_in(schedule.turns),
            builds_next=schedule.sequel is Sequel.MACHINES,
            joins_next=schedule.sequel in (Sequel.MACHINES, Sequel.KUBERNETES),
            rolls_next=schedule.sequel is Sequel.TURNS,
            turns=[_describe(run, turn) for turn in schedule.turns],
            passes=list(run.part(Progress).ahead),
            may_change=run.may_change,
            kubernetes_is_due=Stage.KUBERNETES in run.stages and (run.check_mode or nodes_are_up),
            hand_over=arrivals.hand_over,
            before_kubernetes=arrivals.before_kubernetes,
        )


@dataclass
class Arrivals:
    """What the last login leaves for the tasks after it."""

    hand_over: list[dict[str, Any]] = field(default_factory=list)
    before_kubernetes: dict[str, list[str]] = field(default_factory=dict)


def _describe(run: Run, turn: Turn) -> dict[str, Any]:
    machines = [run.machines[name] for name in turn.names if name in run.machines]
    ends = turn.verb not in (Verb.REMOVE, Verb.STOP, Verb.UPDATE, Verb.RESTORE)
    returning = (machine for machine in machines if ends and machine.spec and machine.spec.state == "running")
    return {
        "title": str(turn),
        "verb": str(turn.verb),
        "names": list(turn.names),
        "intent": str(turn.intent or ""),
        "boots": turn.awaits_boot(run),
        "before": files_for("before_turn", filter(can_run_hooks, machines if turn.disrupts else ())),
        "after": files_for("after_turn", returning),
    }


def _leads(run: Run) -> list[str]:
    """One selected host per hypervisor, as far as --limit leaves that many, and the nodes that run their own tasks."""
    hypervisors = run.inventory.hypervisors
    selected = [name for name in (*hypervisors, *run.inventory.nodes) if name in run.selection]
    return [name for index, name in enumerate(selected) if index < (len(hypervisors) or 1) or has_hooks(run, name)]
