"""Takes in what the hypervisors made of their batches."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.queue import Queue, collect
from ..plugin_utils.model.run import Run
from ..plugin_utils.nodes.guests import learn
from ..plugin_utils.planning.planner import take_effect
from ..plugin_utils.reporting.summary import silence


class ActionModule(RunAction):
    OPTIONS: ClassVar = {
        "strict": {"type": "bool", "default": False},
        "require": {"type": "list", "elements": "str", "default": []},
    }

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        done = collect(self.store, run)
        for work in done.values():
            learn(run, work.results.get("guests", {}).get("guests", {}))
        errors = {name: f"{name}: {work.error}" for name, work in done.items() if work.error}
        take_effect(run, run.part(Queue).effects, errors)
        run.keep(Queue())
        if options["strict"] and errors:
            raise KilnError("\n".join(errors.values()))
        run.failures += errors.values()
        if silent := [run.machines[name] for name in options["require"] if run.machines[name].error]:
            raise KilnError("\n".join(map(silence, silent)))
        return Outcome()
