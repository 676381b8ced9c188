"""Compares the surveys with the inventory, and queues the batches that close the gap."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.changes import Kind, as_diff
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.queue import Queue, queue, read_surveys
from ..plugin_utils.inventory.problems import Problems
from ..plugin_utils.model.run import Run
from ..plugin_utils.output import say, warn
from ..plugin_utils.planning.identity import owner_of, refuse_if_secrets_are_lost
from ..plugin_utils.planning.planner import ClusterPlan, inspect_machines, plan_destroy, plan_machines, verify_destroy
from ..plugin_utils.providers.backend import Intent
from ..plugin_utils.state.folder import SECRETS


class ActionModule(RunAction):
    OPTIONS: ClassVar = {
        "intent": {
            "type": "str",
            "default": "converge",
            "choices": [*map(str, Intent), "inspect", "destroy", "verify_destroy"],
        },
        "names": {"type": "list", "elements": "str", "default": []},
    }

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        intent, problems = options["intent"], Problems()
        read_surveys(self.store, run, owner_of(run))
        if intent == "inspect":
            refuse_if_secrets_are_lost(run)
            if run.known_secrets:
                inspect_machines(run)
            return Outcome()
        if intent == "verify_destroy":
            verify_destroy(run)
            return Outcome()
        if intent == "destroy":
            plan = plan_destroy(run, problems)
        else:
            plan = plan_machines(run, Intent(intent), options["names"], problems)
        run.planned += [f"{name}: {change}" for name, changes in plan.changes.items() for change in changes]
        for warning in problems.warnings:
            warn(warning)
        # Before any VM exists: a VM whose secrets were never written could not be reached or owned.
        minted = intent == "converge" and run.state.write(SECRETS, run.secrets.dumps(), check_mode=run.check_mode)
        if not run.check_mode:
            queue(self.store, run, plan.batches)
            run.keep(Queue(plan.effects))
        return self._report(run, plan, minted)

    def _report(self, run: Run, plan: ClusterPlan, minted: bool) -> Outcome:
        if not self._task.diff:
            # The summary lists what has to wait.
            acted = [(name, change) for name, changes in plan.changes.items() for change in changes]
            if lines := [f"  {name}: {change}" for name, change in acted if change.kind is Kind.LIVE]:
                say("\n".join(lines))
        return Outcome(
            changed=minted or bool(plan.batches),
            diff=[as_diff(name, changes) for name, changes in plan.changes.items()],
            values={"changes": {name: list(map(str, changes)) for name, changes in plan.changes.items()}},
        )
