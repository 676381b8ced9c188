"""Sends one hypervisor's planned batch to a module, and records the outcome."""

from __future__ import annotations

import json
from itertools import takewhile
from typing import Any

from ansible.plugins.loader import action_loader

from ..plugin_utils.engine.call import ModuleCaller
from ..plugin_utils.engine.queue import Work
from ..plugin_utils.engine.store import RunStore
from ..plugin_utils.operations.holding import renewing
from ..plugin_utils.output import plain, warn
from ..plugin_utils.providers.registry import backends
from ..plugin_utils.providers.table import Phase, Step

_NOT_DATA = {"invocation", "exception", "warnings"}
_OPTIONS = {"module": {"type": "str"}}


class ActionModule(ModuleCaller):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        # Connecting is left to the module call, so that a host that does not answer is recorded like any other error.
        self._requires_connection = False
        super().run(tmp, task_vars)
        module = self.validate_argument_spec(_OPTIONS)[1]["module"]
        item, store = plain((task_vars or {})["item"]), RunStore()
        work = Work.load(store, item["hypervisor"])
        step, backend = work.next_step, backends()[work.kind]
        if step is not None and step == item["step"]:
            if self._task.check_mode and step.phase not in (Phase.SURVEY, Phase.GUESTS):
                return {"skipped": True, "msg": "the plan was made outside check mode, so a preview is no result"}
            ahead = map(backend.steps, [step, *item.get("following", ())])
            steps = [] if module else list(takewhile(backend.carried.__contains__, ahead))
            with renewing(store.load):
                self._send(store, work, steps or [step], module or step.module, task_vars or {})
            work.save(store)
        # An earlier item may have taken this one's step along.
        if (result := work.results.get(item["step"])) is None:
            return {"skipped": True, "msg": "the step is not due"}
        outcome = {"changed": bool(result.get("changed"))}
        return {**outcome, "error": work.error} if result.get("failed") else outcome

    def _send(self, store: RunStore, work: Work, steps: list[Step], module: str, task_vars: dict[str, Any]) -> None:
        if not work.routes[steps[0]].become:
            self._connection.set_become_plugin(None)  # `ansible_become` set for all hosts beats the task's keyword.
        task_vars = _with_python(task_vars, work.pythons[steps[0]])
        try:
            if len(steps) == 1:
                results = [self._call(module, work.arguments(store, steps[0]), task_vars)]
            else:
                document = json.dumps([(step.module, work.arguments(store, step)) for step in steps])
                answer = self._call(backends()[work.kind].carrier, {"steps": document}, task_vars)
                results = answer.get("steps") or [answer]
        except Exception as error:  # Whatever goes wrong with this hypervisor, the others go on.
            results = [{"failed": True, "msg": str(error) or repr(error)}]
        for step, result in zip(steps, results, strict=False):
            for warning in result.get("warnings", ()):
                warn(f"{work.hypervisor}: {_words(warning)}")
            work.results[step] = plain({key: result[key] for key in result.keys() - _NOT_DATA})
            if result.get("failed") or result.get("unreachable"):
                work.results[step]["failed"] = True
                work.error = _reason(result) or f"{step.module} failed without saying why"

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


def _words(message: object) -> str:
    """Ansible hands on a shipped module's warnings and exceptions as objects."""
    return str(getattr(getattr(message, "event", None), "msg", message))


def _reason(result: dict[str, Any]) -> str:
    """A module that died of an exception has no `msg`."""
    parts = (
        result.get("msg") or _words(result.get("exception", "")),
        result.get("stderr"),
        result.get("module_stderr"),
    )
    return " ".join(str(part).strip() for part in parts if part)


def _with_python(task_vars: dict[str, Any], python: str) -> dict[str, Any]:
    """Naming the interpreter saves a round of discovery on every call."""
    chosen = {"ansible_python_interpreter": python, "kiln_python": python}
    delegated = {
        host: {**variables, **chosen} for host, variables in task_vars.get("ansible_delegated_vars", {}).items()
    }
    return {**task_vars, **chosen, "ansible_delegated_vars": delegated}
