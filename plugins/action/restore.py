"""Opens a backup, and later founds the cluster from it."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.action import Outcome, RunAction
from ..plugin_utils.operations.restore import open_backup, restore
from ..plugin_utils.run import Run


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"phase": {"type": "str", "required": True, "choices": ["open", "apply"]}}

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        if options["phase"] == "open":
            run.memo["backup"] = open_backup(run)
            return Outcome(values={"file": str(run.memo["backup"].file)})
        if not run.check_mode:
            restore(run, run.memo["backup"])
        return Outcome(changed=True)
