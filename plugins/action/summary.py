"""Ends the run: says how things stand, and fails if anything went wrong on the way."""

from __future__ import annotations

from typing import Any

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run
from ..plugin_utils.operations import replacement
from ..plugin_utils.output import say
from ..plugin_utils.reporting.summary import failures, summarise


class ActionModule(RunAction):
    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        failed = failures(run)
        destroying = run.operation == "destroy" and not run.check_mode
        if destroying and not run.gone and not failed:
            failed = [f"no survey has found the cluster {run.cluster.name} gone, so its secrets are kept"]
        # Whatever is left of the cluster can only be found again with its secrets.
        destroyed = destroying and not failed and not self._task.check_mode
        changed = destroyed and run.state.clear()
        if run.operation == "site" and run.may_change and not failed:
            replacement.end_if_finished(run)
        if destroyed:
            say("\n".join([f"Cluster {run.cluster.name} is gone.", *run.notes]))
        elif run.operation != "status":
            say(f"\n{summarise(run)}\n")
        if failed:
            raise KilnError("\n".join(failed))
        return Outcome(changed=changed)
