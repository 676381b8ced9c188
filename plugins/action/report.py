"""Writes a report for a bug tracker, from however much the earlier steps could learn."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.atomic import write_atomically
from ..plugin_utils.engine.store import RunStore
from ..plugin_utils.output import plain, say
from ..plugin_utils.reporting.document import render
from ..plugin_utils.reporting.sensitive import masker_for

_OPTIONS = {"file": {"type": "path", "default": "kiln-report.md"}}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        file = Path(plain(self.validate_argument_spec(_OPTIONS)[1]["file"])).absolute()
        store = RunStore()
        run, inventory = store.remains()
        mask = masker_for((task_vars or {})["hostvars"], inventory, run.known_secrets if run else None)
        errors = store.errors() or ([] if run else ["Ansible could not read the inventory, or it has no hosts."])
        report = render(inventory, run, errors, mask)
        if self._task.check_mode:
            say(report)
            return {"changed": False}
        try:
            write_atomically(file, report.encode())
        except OSError as error:
            return {"failed": True, "msg": f"report_file: cannot write {file} ({error.strerror}); choose another"}
        say(f"\nWrote {file}. It holds host names and addresses, so read it before you post it.\n")
        return {"changed": False, "file": str(file)}
