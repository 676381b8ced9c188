"""The base of the action plugins that work on the whole run, once, on the controller."""

from __future__ import annotations

import shlex
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

from ...module_utils.changes import Change, as_diff
from ...module_utils.errors import KilnError
from ..model.run import Run
from ..output import plain, say
from ..reporting.failure import Failure
from ..reporting.sensitive import masker_for
from .agenda import agenda_of
from .store import RunStore


@dataclass
class Outcome:
    changed: bool = False
    diff: list[dict[str, str]] = field(default_factory=list)  # See `changes.as_diff`.
    values: dict[str, Any] = field(default_factory=dict)  # Returned to the playbook, and shown at -v: no secrets.

    @classmethod
    def of(cls, changes: Mapping[str, Sequence[Change]]) -> Outcome:
        changed = {name: listed for name, listed in changes.items() if listed}
        return cls(
            changed=any(change.acts for listed in changed.values() for change in listed),
            diff=[as_diff(name, listed) for name, listed in changed.items()],
            values={"changes": {name: list(map(str, listed)) for name, listed in changed.items()}},
        )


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
                self.store.save_agenda(agenda_of(run))
        except KilnError as error:
            return {"failed": True, "msg": f"{error}{self._note_failure(str(error), task_vars or {})}"}
        except Exception:
            say(self._note_failure(traceback.format_exc().strip(), task_vars or {}))
            raise
        diff = {"diff": outcome.diff} if self._task.diff and outcome.diff else {}
        return {"changed": outcome.changed, **diff, **outcome.values}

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
