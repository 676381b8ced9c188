"""Remembers which bare machines have had their configs. One that is reset forgets, and an impostor would not tell."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass

from ...model.run import Run
from .hardware import FirstMarks

INSTALLED = "talos_installed_machines"  # In the record, which the other machines' marks hold.
# In the state folder, for a cluster that has no other machine. Like known_hosts, it may be lost.
_LAST_MARKS = "talos_marks.json"

_LOCK = threading.RLock()


@dataclass(frozen=True)
class BareMemory:
    run: Run
    name: str

    @property
    def last_mark(self) -> str:
        return self._marks().get(self._key, "")

    @property
    def was_installed(self) -> bool:
        return bool(self.last_mark) or self.name in self._installed()

    def note_installed(self, mark: str) -> None:
        with _LOCK:
            self.run.part(FirstMarks).pop(self.name, None)
            self._record(self._installed() | {self.name})
            self.keep(mark)

    def forget(self) -> None:
        with _LOCK:
            self.run.part(FirstMarks).pop(self.name, None)
            self._record(self._installed() - {self.name})
            self.keep("")

    def keep(self, mark: str) -> None:
        with _LOCK:
            if mark == self.last_mark or not self.run.may_change:
                return
            if marks := {key: text for key, text in (self._marks() | {self._key: mark}).items() if text}:
                self.run.state.write(_LAST_MARKS, json.dumps(marks))
            else:
                (self.run.state.path / _LAST_MARKS).unlink()

    @property
    def _key(self) -> str:
        return f"{self.run.known_secrets and self.run.known_secrets.id}/{self.name}"

    def _marks(self) -> dict[str, str]:
        return dict(json.loads(self.run.state.read(_LAST_MARKS) or "{}"))

    def _installed(self) -> set[str]:
        return set(self.run.record.facts.get(INSTALLED, "").split())

    def _record(self, names: set[str]) -> None:
        self.run.remember(facts={INSTALLED: " ".join(sorted(names)) or None})
