"""Asks the nodes for their versions and logs, for the report."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run
from ..plugin_utils.reporting.findings import look


class ActionModule(RunAction):
    NEEDS = ()

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        look(run)
        return Outcome()
