"""Resolves the inventory and opens the run."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"operation": {"type": "str", "default": "site"}}
    NEEDS = ()

    def begin(self, options: dict[str, Any]) -> Run:
        return self.place.open(self.store, options["operation"])

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        return Outcome(values={"nodes": len(run.inventory.nodes), "hypervisors": len(run.inventory.hypervisors)})
