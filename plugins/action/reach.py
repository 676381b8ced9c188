"""Writes the SSH files, and logs in to the nodes."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run
from ..plugin_utils.nodes.access import has_ssh, write_access_files
from ..plugin_utils.nodes.reach import reach


class ActionModule(RunAction):
    OPTIONS: ClassVar = {
        "names": {"type": "list", "elements": "str", "default": []},
        "wait": {"type": "bool", "default": True},
    }

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        if run.known_secrets is None:
            return Outcome()
        names, wait = options["names"], options["wait"]
        files_changed = write_access_files(run, for_user=run.operation != "status")
        named = [machine for machine in run.machines.values() if machine.name in names and machine.answers]
        machines = list(filter(has_ssh, named if names else (m for m in run.machines.values() if m.awaited)))
        changes = reach(run, machines, wait=wait and not run.check_mode, apply=wait and run.may_change)
        return Outcome(files_changed or (wait and bool(changes)), changes if wait else {})
