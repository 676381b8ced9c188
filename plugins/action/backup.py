"""Fetches an etcd snapshot into a backup."""

from __future__ import annotations

from typing import Any

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run
from ..plugin_utils.operations.backup import take_backup
from ..plugin_utils.operations.shelf import backup_folder
from ..plugin_utils.operations.steps import member_steps
from ..plugin_utils.output import say

_PATIENCE = 60


class ActionModule(RunAction):
    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        steps = member_steps(run)
        if steps is None:
            raise KilnError(f"cluster {run.cluster.name} has no Kubernetes to back up; run site.yml first")
        if not steps.snapshot_of:
            raise KilnError("the cluster's data is in an external datastore; back that up with its own tools")
        with steps.connect() as api:
            server = api.wait_until_ready(min(steps.timeout, _PATIENCE))[0]
        if run.check_mode:
            say(f"These steps would be taken:\n  1. fetch a snapshot from {server.name} into {backup_folder(run)}")
            return Outcome(changed=True)
        return Outcome(changed=True, values={"file": str(take_backup(run, steps, server))})
