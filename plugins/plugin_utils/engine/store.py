"""Carries a run from task to task, in Ansible's private per-run folder.

Each task is a process of its own, and facts would show secrets at -vvv and slow every later task down.
"""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible import constants

from ...module_utils.atomic import write_atomically
from ...module_utils.errors import KilnError
from ..inventory.specs import Inventory
from ..model.run import Run


class RunStore:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(constants.DEFAULT_LOCAL_TMP) / "kiln"

    def create(self) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder

    def load(self) -> Run:
        run: Run | None = self.read("run")
        if run is None:
            raise KilnError("Kiln has not read the inventory yet; run the role kiln.cluster.machines before this one")
        return run

    def save(self, run: Run) -> None:
        self.write("run", run)

    def save_rejected(self, inventory: Inventory) -> None:
        self.write("rejected", inventory)

    def remains(self) -> tuple[Run | None, Inventory | None]:
        """As much as the run got to. An inventory with mistakes may still say where the state folder is."""
        run: Run | None = self.read("run")
        return run, run.inventory if run else self.read("rejected")

    def errors(self) -> list[str]:
        """Of the tasks that failed so far."""
        return self.read("errors") or []

    def add_error(self, error: str) -> None:
        self.write("errors", [*self.errors(), error])

    def read(self, name: str) -> Any:
        try:
            return pickle.loads((self.folder / quote(name, safe="")).read_bytes())
        except FileNotFoundError:
            return None

    def write(self, name: str, value: object) -> None:
        write_atomically(self.create() / quote(name, safe=""), pickle.dumps(value), durable=False)
