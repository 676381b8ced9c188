"""Leaves the nodes fit to go on without Kiln."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.adoption.release import let_go
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.opening import require_operation
from ..plugin_utils.model.run import Run


class ActionModule(RunAction):
    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        require_operation(run, "release")
        let_go(run)
        return Outcome(changed=any(machine.found for machine in run.machines.values()))
