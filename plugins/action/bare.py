"""Does the plan's work on the machines that are no VMs."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.queue import Queue
from ..plugin_utils.model.run import Run
from ..plugin_utils.planning.bare import do_chores


class ActionModule(RunAction):
    NEEDS = ("machines",)
    COLLECTS = True

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        queued = run.part(Queue)
        queued.chore_errors = do_chores(run, queued.chores)
        return Outcome(changed=len(queued.chore_errors) < len(queued.chores))
