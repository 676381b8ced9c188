"""Sends one hypervisor's planned batch to a module, and records the outcome."""

from __future__ import annotations

from typing import Any

from ansible.plugins.loader import action_loader

from ..plugin_utils.engine.call import ModuleCaller
from ..plugin_utils.engine.queue import Work
from ..plugin_utils.engine.store import RunStore
from ..plugin_utils.output import plain, warn
from ..plugin_utils.providers.table import Phase

_OPTIONS = {"module": {"type": "str"}}


class ActionModule(ModuleCaller):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        # Connecting is left to the module call, so that a host that does not answer is recorded like any other error.
        self._requires_connection = False
        super().run(tmp, task_vars)
        module = self.validate_argument_spec(_OPTIONS)[1]["module"]
        item, store = plain((task_vars or {})["item"]), RunStore()
        work = Work.load(store, item["hypervisor"])
        step = work.next_step
        if step is None or step != item["step"]:
            return {"skipped": True, "msg": "the step is not due"}
        if self._task.check_mode and step.phase not in (Phase.SURVEY, Phase.GUESTS):
            return {"skipped": True, "msg": "the plan was made outside check mode, so a preview is no result"}
        module = module or step.module
        if not work.routes[step].become:
            self._connection.set_become_plugin(None)  # `ansible_become` set for all hosts beats the task's keyword.
        try:
            result = self._call(module, work.arguments(store, step), _with_python(task_vars or {}, work.pythons[step]))
        except Exception as error:  # Whatever goes wrong with this hypervisor, the others go on.
            result = {"failed": True, "msg": str(error) or repr(error)}
        work.results[step] = plain(
            {key: value for key, value in result.items() if key not in ("invocation", "exception", "warnings")}
        )
        if result.get("failed") or result.get("unreachable"):
            work.error = _reason(result) or f"{module} failed without saying why"
            warn(f"{work.hypervisor}: {work.error}")
        work.save(store)
        outcome = {"changed": bool(result.get("changed")), "warnings": result.get("warnings", [])}
        return {**outcome, "error": work.error} if work.error else outcome

    def _call(self, module: str, arguments: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        """Run the module as a task of its own would, through its action plugin if it has one."""
        self._task.diff = False  # The plan has shown it.
        if not action_loader.has_plugin(module):
            return self.call_module(module, arguments, task_vars)
        task = self._task.copy()
        task.action, task.args = module, arguments
        action = action_loader.get(
            module,
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
        )
        try:
            return dict(action.run(task_vars=task_vars))
        finally:
            action.cleanup()


def _reason(result: dict[str, Any]) -> str:
    """A module that died of an exception has no `msg`."""
    event = getattr(result.get("exception"), "event", None)
    parts = (result.get("msg") or getattr(event, "msg", ""), result.get("stderr"), result.get("module_stderr"))
    return " ".join(str(part).strip() for part in parts if part)


def _with_python(task_vars: dict[str, Any], python: str) -> dict[str, Any]:
    """Naming the interpreter saves a round of discovery on every call."""
    chosen = {"ansible_python_interpreter": python, "kiln_python": python}
    delegated = {
        host: {**variables, **chosen} for host, variables in task_vars.get("ansible_delegated_vars", {}).items()
    }
    return {**task_vars, **chosen, "ansible_delegated_vars": delegated}
