"""Queues batches for the hypervisors' roles, and reads back what came of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...module_utils.errors import KilnError
from ..model.run import Run
from ..nodes.guests import learn
from ..planning.bare import Chores, read_bare
from ..planning.planner import Aftermath, ClusterPlan, take_effect
from ..providers.backend import Arguments, Batches, Route
from ..providers.registry import backends
from ..providers.table import Phase, Step
from .store import RunStore


@dataclass
class Queue:
    busy: tuple[str, ...] = ()  # The hypervisors that have batches to run.
    effects: Sequence[Aftermath] = ()
    chores: Chores = field(default_factory=dict)
    chore_errors: Mapping[str, str] | None = None  # None until the chores have been tried.

    def __bool__(self) -> bool:
        return bool(self.busy or self.chores)


@dataclass
class Work:
    """One hypervisor's steps and what came of them. Hypervisors work at once, so each has its own file."""

    hypervisor: str
    kind: str
    routes: dict[Step, Route]  # The steps that are planned, in order.
    pythons: dict[Step, str]
    results: dict[Step, Arguments] = field(default_factory=dict)
    error: str = ""

    @classmethod
    def load(cls, store: RunStore, hypervisor: str) -> Work:
        work: Work = store.read(f"work {hypervisor}")
        return work

    def save(self, store: RunStore) -> None:
        store.write(f"work {self.hypervisor}", self)

    def arguments(self, store: RunStore, step: Step) -> Arguments:
        return backends()[self.kind].finalise(step, store.read(f"batch {self.hypervisor} {step}"), self.results)

    @property
    def next_step(self) -> Step | None:
        """The first that is due and has no result."""
        due = (step for step in self.routes if step not in self.results)
        return None if self.error else next((s for s in due if backends()[self.kind].is_due(s, self.results)), None)


def queue(store: RunStore, run: Run, batches: Mapping[str, Batches], plan: ClusterPlan | None = None) -> None:
    """Replace the queued work with these batches, by hypervisor."""
    for name, steps in batches.items():
        hypervisor = run.inventory.hypervisors[name]
        backend = backends()[hypervisor.kind]
        routes = {step: backend.route(hypervisor, step) for step in backend.steps if step in steps}
        Work(name, hypervisor.kind, routes, {step: routes[step].python(hypervisor) for step in routes}).save(store)
        for step, arguments in steps.items():
            store.write(f"batch {name} {step}", arguments)
    run.keep(Queue(tuple(batches), plan.effects, plan.chores) if plan else Queue(tuple(batches)))


def settle(store: RunStore, run: Run) -> list[str]:
    """Bring the run up to date with the queued work. Gives the hypervisors' errors."""
    queued, done = run.part(Queue), _collect(store, run)
    for result in (w.results[step] for w in done.values() for step in w.results if step.phase is Phase.GUESTS):
        learn(run, result.get("guests", {}))
    errors = {name: f"{name}: {work.error}" for name, work in done.items() if work.error}
    skipped = dict.fromkeys(queued.chores, "the step that works on it was skipped")
    errors |= {
        name: f"{name}: {why}"
        for name, why in (skipped if queued.chore_errors is None else queued.chore_errors).items()
    }
    take_effect(run, queued.effects, errors)
    return list(errors.values())


def read_surveys(store: RunStore, run: Run, owner: str | None) -> None:
    run.surveys, run.unobserved = {}, {}
    done = _collect(store, run)
    for name, hypervisor in run.inventory.hypervisors.items():
        try:
            work = done.get(name)
            if work is None or work.error:
                raise KilnError(work.error if work else "it was not surveyed")
            run.surveys[name] = backends()[work.kind].read_survey(run.inventory, owner, hypervisor, work.results)
        except KilnError as error:
            run.unobserved[name] = str(error)
    for survey in run.surveys.values():
        run.unobserved |= {place: "it is offline" for place, ids in survey.hidden.items() if ids} | run.unobserved
    read_bare(run, owner)


def _collect(store: RunStore, run: Run) -> dict[str, Work]:
    """The work by hypervisor. The queue is empty afterwards."""
    done = {name: Work.load(store, name) for name in run.part(Queue).busy}
    for work in done.values():
        if skipped := work.next_step:
            work.error = f"the step '{skipped}' was skipped"
    run.keep(Queue())
    return done
