"""Queues batches for the hypervisors' roles, and reads back what came of them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec

from ...module_utils.errors import KilnError
from ..inventory.specs import HypervisorSpec
from ..model.run import Run
from ..planning.planner import Aftermath
from ..providers.backend import Arguments, Route
from ..providers.registry import backends
from .store import RunStore, Work

# Distributions install their libraries for this one, whatever newer Python discovery would prefer.
_SYSTEM_PYTHON = "/usr/bin/python3"


@dataclass
class Queue:
    effects: list[Aftermath] = field(default_factory=list)


def queue(
    store: RunStore, run: Run, batches: Mapping[str, Mapping[str, Arguments]], *, may_change: bool = True
) -> None:
    """Replace the queued work with these batches, by hypervisor and step."""
    for name, steps in batches.items():
        hypervisor = run.inventory.hypervisors[name]
        routes = {step: backends()[hypervisor.kind].route(hypervisor, step) for step in steps}
        routes = {step: route for step, route in routes.items() if may_change or not route.changes_host}
        pythons = {step: _python(hypervisor, route) for step, route in routes.items()}
        store.save_work(name, Work(hypervisor.kind, routes, pythons=pythons))
        for step in routes:
            store.save_batch(name, step, steps[step])
    run.busy = tuple(batches)


def collect(store: RunStore, run: Run) -> dict[str, Work]:
    """The finished work by hypervisor. The queue is empty afterwards."""
    done = {name: store.work(name) for name in run.busy}
    for work in done.values():
        work.error = work.error or _skipped(work)
    run.busy = ()
    return done


def read_surveys(store: RunStore, run: Run, owner: str | None) -> None:
    run.surveys, run.unobserved = {}, {}
    done = collect(store, run)
    for name, hypervisor in run.inventory.hypervisors.items():
        try:
            work = done.get(name)
            if work is None or work.error:
                raise KilnError(work.error if work else "it was not surveyed")
            run.surveys[name] = backends()[work.kind].read_survey(run.inventory, owner, hypervisor, work.results)
        except KilnError as error:
            run.unobserved[name] = str(error)


def _skipped(work: Work) -> str:
    """A task that `--step` or `--start-at-task` passed over leaves no result."""
    due = (step for step in work.routes if backends()[work.kind].is_due(step, work.results))
    return next((f"the step '{step}' was skipped" for step in due if step not in work.results), "")


def _python(hypervisor: HypervisorSpec, route: Route) -> str:
    if route.on_controller:
        return sys.executable
    if hypervisor.python:
        return hypervisor.python
    return sys.executable if hypervisor.local and all(map(find_spec, route.libraries)) else _SYSTEM_PYTHON
