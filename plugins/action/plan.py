"""Compares the surveys with the inventory, and queues the batches that close the gap."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.opening import check_consent
from ..plugin_utils.engine.queue import queue, read_surveys, settle
from ..plugin_utils.inventory.problems import Problems
from ..plugin_utils.model.run import Run
from ..plugin_utils.operations.claims import claim, refuse_if_claimed
from ..plugin_utils.operations.holding import give_up_lease, hold_if_possible, refuse_if_held
from ..plugin_utils.operations.power import guard_stops, stops_every_server
from ..plugin_utils.operations.schedule import Schedule
from ..plugin_utils.output import say, warn
from ..plugin_utils.planning.identity import owner_of, refuse_if_secrets_are_lost, vault_command
from ..plugin_utils.planning.planner import inspect_machines, plan_destroy, plan_machines, plan_release, verify_destroy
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
    NEEDS = ()
    COLLECTS = True

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        intent, problems = options["intent"], Problems()
        read_surveys(self.store, run, owner_of(run))
        refuse_if_claimed(run)
        if intent == "inspect":
            refuse_if_secrets_are_lost(run)
            if run.known_secrets:
                inspect_machines(run)
                hold_if_possible(run)
            return Outcome()
        if intent == "verify_destroy":
            verify_destroy(run)
            return Outcome()
        if run.only_looks:
            raise KilnError(
                f"a run opened for {run.operation} only looks; run the role preflight again before the intent {intent}"
            )
        if intent == "destroy":
            check_consent(run, intent)
            plan = plan_destroy(run, problems)
            refuse_if_held(run)
        elif intent in ("adopt", "release") and intent not in run.results:
            raise KilnError(f"the step '{intent}' was skipped, so the marks stay; use the role kiln.cluster.{intent}")
        elif intent == "release":
            plan = plan_release(run, problems)
        else:
            run.part(Schedule).pass_if_listed(intent, options["names"])
            plan = plan_machines(run, Intent(intent), options["names"], problems)
            hold_if_possible(run)
            guard_stops(run, plan.orders)
            if stops_every_server(run, plan.orders):
                give_up_lease(run, for_good=True)
        if plan.has_work:
            claim(run)
        run.planned += [f"{name}: {change}" for name, changes in plan.changes.items() for change in changes]
        for warning in problems.warnings:
            warn(warning)
        # Before any VM exists: a VM whose secrets were never written could not be reached or owned.
        minted = intent == "converge" and run.state.write(SECRETS, run.secrets.dumps(), check_mode=run.check_mode)
        if minted and run.may_change and not run.cluster.settings["cluster_secrets"]:
            advice = "Without its secrets, the cluster is lost. Put what this prints into the inventory"
            say(f"  {advice}:\n  {vault_command(run)}")
        if not run.check_mode:
            queue(self.store, run, plan.batches, plan)
            if not plan.has_work:
                settle(self.store, run)
        return Outcome(minted or plan.has_work, plan.changes)
