"""Ends the run: says how things stand, and fails if anything went wrong on the way."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.agenda import Agenda
from ..plugin_utils.engine.verdict import skipped
from ..plugin_utils.kubernetes.user_kubeconfig import remove_context
from ..plugin_utils.model.run import Run
from ..plugin_utils.operations import replacement
from ..plugin_utils.output import say
from ..plugin_utils.reporting.summary import failures, summarise


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"after": {"type": "list", "elements": "str", "default": []}}
    NEEDS = ()
    ENDS = True

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        has_kubernetes = Agenda.of(run).kubernetes_is_due and not (run.check_mode and run.operation == "restore")
        roles = [
            role for role in dict.fromkeys(["machines", *options["after"]]) if has_kubernetes or role != "kubernetes"
        ]
        failed = [*(line for role in roles for line in skipped(run, role, ever=True)), *failures(run)]
        destroying = run.operation == "destroy" and not run.check_mode
        if destroying and not run.gone:
            failed.append(f"no survey has found the cluster {run.cluster.name} gone, so its secrets are kept")
        # Whatever is left of the cluster can only be found again with its secrets.
        destroyed = destroying and not failed
        changed = False
        if destroyed:
            changed = remove_context(run)
            failed = run.failures  # Only the secrets tell which entries are this cluster's.
            changed |= not failed and run.state.clear()
        if run.operation == "site" and run.may_change and not failed:
            replacement.end_if_finished(run)
        if destroyed:
            say("\n".join([f"Cluster {run.cluster.name} is gone.", *run.notes]))
        elif run.operation == "release" and not run.check_mode:
            kept = f"Its secrets and client configs stay in {run.state.path}."
            say("\n".join([*([] if failed else [f"Cluster {run.cluster.name} is released. {kept}"]), *run.notes]))
        elif not run.only_looks:
            say(f"\n{summarise(run)}\n")
        if failed:
            raise KilnError("\n".join(failed))
        return Outcome(changed=changed)
