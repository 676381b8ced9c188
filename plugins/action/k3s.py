"""Founds the k3s cluster, or converges its nodes."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.errors import KilnError
from ..plugin_utils.distributions.k3s.convergence import Convergence
from ..plugin_utils.distributions.k3s.founding import found
from ..plugin_utils.distributions.k3s.steps import K3sSteps
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"step": {"type": "str", "required": True, "choices": ["found", "converge"]}}

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        steps = K3sSteps(run)
        try:
            if options["step"] == "found":
                found(steps.installer)
            else:
                Convergence(steps).converge()
        except KilnError as error:
            run.failures.append(f"k3s: {error}")
        return Outcome(any(steps.installer.changes.values()), steps.installer.changes)
