"""Takes in what the hypervisors made of their batches."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.queue import settle
from ..plugin_utils.model.run import Run
from ..plugin_utils.reporting.summary import silence


class ActionModule(RunAction):
    OPTIONS: ClassVar = {
        "strict": {"type": "bool", "default": False},
        "require": {"type": "list", "elements": "str", "default": []},
    }
    NEEDS = ()
    COLLECTS = True

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        errors = settle(self.store, run)
        if options["strict"] and errors:
            raise KilnError("\n".join(errors))
        run.failures += errors
        if silent := [run.machines[name] for name in options["require"] if run.machines[name].error]:
            raise KilnError("\n".join(map(silence, silent)))
        return Outcome()
