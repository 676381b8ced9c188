"""Ends a role: fails if it could not do its job."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.verdict import skipped
from ..plugin_utils.model.run import Run
from ..plugin_utils.reporting.summary import failures


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"role": {"type": "str", "default": "machines"}}
    NEEDS = ()
    ENDS = True

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        failed = [*skipped(run, options["role"]), *failures(run, of_nodes=options["role"] != "machines")]
        # They are the playbook's to handle now, and a role that it runs again starts afresh.
        run.failures = []
        return Outcome(values={"error": self.noted("\n".join(failed))} if failed else {})
