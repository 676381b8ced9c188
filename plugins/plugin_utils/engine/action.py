"""The base of the action plugins that work on the whole run, once, on the controller."""

from __future__ import annotations

import shlex
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

from ...module_utils.changes import Change, Kind, as_diff
from ...module_utils.errors import KilnError
from ..model.run import Run
from ..output import plain, say
from ..reporting.failure import Failure
from ..reporting.sensitive import masker_for
from .agenda import Agenda
from .store import RunStore


@dataclass
class Outcome:
    changed: bool = False
    changes: Mapping[str, Sequence[Change]] = field(default_factory=dict)  # By machine or hypervisor.
    values: dict[str, Any] = field(default_factory=dict)  # Returned to the playbook, and shown at -v: no secrets.

    @classmethod
    def of(cls, changes: Mapping[str, Sequence[Change]]) -> Outcome:
        return cls(any(change.acts for listed in changes.values() for change in listed), changes)

    def report(self, *, diff: bool) -> dict[str, Any]:
        changes = {name: listed for name, listed in self.changes.items() if listed}
        # The summary lists what has to wait.
        lines = [f"  {name}: {each}" for name in changes for each in changes[name] if each.kind is Kind.LIVE]
        if lines and not diff:
            say("\n".join(lines))
        shown = {"diff": [as_diff(name, listed) for name, listed in changes.items()]} if diff and changes else {}
        listed = {name: list(map(str, changes[name])) for name in changes}
        return {"changed": self.changed, "changes": listed, **shown, **self.values}


class RunAction(ActionBase):
    """Loads the run, lets `perform` work on it, and saves it. Tasks that use one say `run_once: true`."""

    OPTIONS: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    _requires_connection = False

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        raise NotImplementedError

    def begin(self, task_vars: dict[str, Any], options: dict[str, Any]) -> Run:
        return self.store.load()

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.store = RunStore()
        options = plain(self.validate_argument_spec(dict(self.OPTIONS))[1])
        try:
            run = self.begin(task_vars or {}, options)
            try:
                outcome = self.perform(run, options)
            finally:
                self.store.save(run)
                Agenda.of(run).save(self.store)
        except KilnError as error:
            return {"failed": True, "msg": f"{error}{self._note_failure(str(error), task_vars or {})}"}
        except Exception:
            say(self._note_failure(traceback.format_exc().strip(), task_vars or {}))
            raise
        return outcome.report(diff=bool(self._task.diff))

    def _note_failure(self, error: str, task_vars: dict[str, Any]) -> str:
        """Keep the error for the report. Gives the line that says how to get that."""
        run, inventory = self.store.remains()
        with suppress(OSError):  # A full disk must not hide the error itself.
            self.store.add_error(error)
            if run and run.locked:
                mask = masker_for(task_vars["hostvars"], inventory, run.known_secrets)
                Failure.of(run, plain(self._task.name), error, mask).write(run.state)
        if self._task.ignore_errors:
            return ""
        sources = (word for source in task_vars.get("ansible_inventory_sources", ()) for word in ("-i", source))
        return (
            f"\nFor a bug report without secrets: {shlex.join(['ansible-playbook', 'kiln.cluster.report', *sources])}"
        )
