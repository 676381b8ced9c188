"""Carries a run from task to task, in Ansible's private per-run folder.

Each task is a process of its own, and facts would show secrets at -vvv and slow every later task down.
"""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible import constants

from ...module_utils.atomic import write_atomically
from ...module_utils.errors import KilnError
from ..inventory.specs import Inventory
from ..model.run import Run
from ..providers.backend import Arguments, Route


@dataclass
class Work:
    """One hypervisor's batches and what came of them. Hypervisors work at once, so each has its own file."""

    kind: str
    routes: dict[str, Route] = field(default_factory=dict)  # By step: the steps that are planned.
    results: dict[str, Arguments] = field(default_factory=dict)
    error: str = ""
    pythons: dict[str, str] = field(default_factory=dict)  # The interpreter for each step.


class RunStore:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(constants.DEFAULT_LOCAL_TMP) / "kiln"

    def load(self) -> Run:
        run: Run | None = self._read("run")
        if run is None:
            raise KilnError("the inventory has not been resolved; run the role kiln.cluster.preflight first")
        return run

    def save(self, run: Run) -> None:
        self._write("run", run)

    def save_rejected(self, inventory: Inventory) -> None:
        self._write("rejected", inventory)

    def remains(self) -> tuple[Run | None, Inventory | None]:
        """As much as the run got to. An inventory with mistakes may still say where the state folder is."""
        run: Run | None = self._read("run")
        return run, run.inventory if run else self._read("rejected")

    def errors(self) -> list[str]:
        """Of the tasks that failed so far."""
        return self._read("errors") or []

    def add_error(self, error: str) -> None:
        self._write("errors", [*self.errors(), error])

    def agenda(self) -> dict[str, Any]:
        """The few plain facts by which playbooks choose their next step."""
        return self._read("agenda") or {}

    def save_agenda(self, agenda: dict[str, Any]) -> None:
        self._write("agenda", agenda)

    def work(self, hypervisor: str) -> Work:
        work: Work = self._read(f"work {hypervisor}")
        return work

    def save_work(self, hypervisor: str, work: Work) -> None:
        self._write(f"work {hypervisor}", work)

    def batch(self, hypervisor: str, step: str) -> Arguments:
        arguments: Arguments = self._read(f"batch {hypervisor} {step}")
        return arguments

    def save_batch(self, hypervisor: str, step: str, arguments: Arguments) -> None:
        self._write(f"batch {hypervisor} {step}", arguments)

    def _read(self, name: str) -> Any:
        try:
            return pickle.loads((self.folder / quote(name, safe="")).read_bytes())
        except FileNotFoundError:
            return None

    def _write(self, name: str, value: object) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.folder / quote(name, safe=""), pickle.dumps(value), durable=False)
