"""Looks at the machines that are to be adopted, and makes them ready for their marks."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.adoption.adopt import adopt
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.opening import require_operation
from ..plugin_utils.model.run import Run


class ActionModule(RunAction):
    NEEDS = ("machines",)

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        require_operation(run, "adopt")
        names = [machine.name for machine in adopt(run)]
        return Outcome(changed=bool(names), values={"machines": names})
