"""Runs Kiln's own modules inside the task's process, where that is the same as shipping them to this machine.

Packing a module, starting a Python for it and compiling it again cost most of a second per call.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any

from ansible.plugins.action import ActionBase

from ...module_utils.frame import Module
from ..output import plain

_PREFIX = "kiln.cluster."


class ModuleCaller(ActionBase):
    def call_module(self, module: str, arguments: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        if module.startswith(_PREFIX) and self._is_this_process(task_vars):
            return find_module(module).call(
                plain(arguments), check_mode=bool(self._task.check_mode), diff=bool(self._task.diff)
            )
        return dict(self._execute_module(module, dict(arguments), task_vars=task_vars))

    def _is_this_process(self, task_vars: dict[str, Any]) -> bool:
        """Whether the module would get this machine, this Python, this user and this environment anyway."""
        become = self._connection.become
        return (
            self._connection.transport == "local"
            and task_vars.get("kiln_python") == sys.executable
            and (become is None or (os.geteuid() == 0 and become.get_option("become_user") == "root"))
            and not any(self._task.environment or ())
        )


def find_module(name: str) -> Module:
    module: Module = import_module(f"...modules.{name.removeprefix(_PREFIX)}", __package__).MODULE
    return module
