"""The base of the action plugins that work on the whole run, once, on the controller."""

from __future__ import annotations

import os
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
from ..operations.backup import sweep_plain_copies
from ..operations.holding import hold_if_possible, let_go, renewing
from ..output import plain, say
from ..planning.identity import load_secrets
from ..planning.preview import Preview
from ..providers.registry import backends, distributions
from ..state.lock import lock_for
from .agenda import Agenda
from .opening import Place, check_consent
from .queue import Queue, settle
from .store import RunStore
from .verdict import require

# Ansible imports an action before it forks a process for each task, and it caches no bytecode for collections.
# Whatever is loaded now is compiled once, not once per task.
backends()
distributions()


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
    NEEDS: ClassVar[tuple[str, ...]] = ("machines", "reach")  # The roles that must have run.
    COLLECTS = False  # It takes in the hypervisors' results.
    ENDS = False  # It may be the playbook's last, so it gives up the Lease and its claim.
    _requires_connection = False

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        raise NotImplementedError

    def begin(self, options: dict[str, Any]) -> Run:
        return self.store.load()

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.store, self.place = RunStore(), Place(self._task, self._templar, task_vars or {}, self._play_context)
        options = plain(self.validate_argument_spec(dict(self.OPTIONS))[1])
        step = " ".join([self._name, *(options[key] for key, option in self.OPTIONS.items() if option.get("required"))])
        try:
            self.place.refuse_free_strategy()
            run = self.begin(options)
            try:
                self._enter(run)
                with renewing(lambda: run):
                    outcome = self.perform(run, options)
                run.results.append(step)
                live = (name for name, listed in outcome.changes.items() if any(c.kind is Kind.LIVE for c in listed))
                run.part(Preview).changing |= set(live) & run.machines.keys()
            except KilnError:
                let_go(run)
                raise
            finally:
                self.store.save(run)
                Agenda.of(run).save(self.store)
        except KilnError as error:
            return self._failure(self.noted(str(error)))
        except Exception:
            say(self.noted(traceback.format_exc().strip()).rpartition("\n")[2])
            raise
        return outcome.report(diff=bool(self._task.diff))

    @property
    def _name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def _enter(self, run: Run) -> None:
        """Check mode is each task's own, so the run may come to change things at any of them."""
        if run.check_mode and not self._task.check_mode:
            run.prepared = False  # A preview downloads nothing.
        run.check_mode = bool(self._task.check_mode)
        self.place.refuse_late_variables(run)
        check_consent(run, run.operation)
        locks = run.may_change and not run.locked
        if locks:
            lock_for(run.state, os.getppid())
            run.locked = True
            sweep_plain_copies(run)
        if locks or not run.results:
            run.known_secrets = load_secrets(run.cluster)
        if run.part(Queue) and not self.COLLECTS:
            run.failures += [*settle(self.store, run), "the step that takes in the hypervisors' results was skipped"]
        require(run, self._name, self.NEEDS)
        (let_go if self.ENDS else hold_if_possible)(run)

    def _failure(self, message: str) -> dict[str, Any]:
        """Ansible prints a task's `msg` twice. The shipped playbooks have no `rescue` that would want to read it."""
        if not self.place.value("kiln_prints_errors"):
            return {"failed": True, "msg": message}
        say(f"\n{message}\n", failure=True)
        return {"failed": True, "msg": "Kiln has stopped, for the reasons above."}

    def noted(self, error: str) -> str:
        """Keep the error for the report. Gives it back with the line that says how to get that."""
        # Imported late: only a failed run needs them.
        from ..reporting.failure import Failure
        from ..reporting.sensitive import masker_for

        run, inventory = self.store.remains()
        with suppress(OSError):  # A full disk must not hide the error itself.
            self.store.add_error(error)
            if run and run.locked:
                mask = masker_for(self.place.variables["hostvars"], inventory, run.known_secrets)
                Failure.of(run, plain(self._task.name), error, mask).write(run.state)
        sources = (word for source in self.place.value("ansible_inventory_sources", []) for word in ("-i", source))
        command = shlex.join(["ansible-playbook", "kiln.cluster.report", *sources])
        return error if self._task.ignore_errors else f"{error}\nFor a bug report without secrets: {command}"
