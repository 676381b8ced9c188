"""Opens a backup, and later founds the cluster from it."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.verdict import require
from ..plugin_utils.model.run import Run
from ..plugin_utils.operations.restore import Restoring, open_backup, restore


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"phase": {"type": "str", "required": True, "choices": ["open", "apply"]}}
    NEEDS = ()

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        if options["phase"] == "open":
            backup = run.part(Restoring).backup = open_backup(run)
            return Outcome(values={"file": str(backup.file)})
        if (opened := run.part(Restoring).backup) is None:
            raise KilnError("the step that opens the backup was skipped, so nothing was restored")
        require(run, "restore", ("machines", "reach"))
        if not run.check_mode:
            restore(run, opened)
        return Outcome(changed=True)
