"""The note by which a failed run's plan and error outlive it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from ...module_utils.errors import KilnError
from ..model.run import Run
from ..operations.schedule import Schedule
from ..state.folder import FAILURE_NOTE, StateFolder
from .summary import failures
from .versions import cluster_versions

FAILURE_FORMAT = 1
_MAX_LINES = 200


@dataclass(frozen=True)
class Failure:
    time: str
    operation: str
    task: str
    plan: str
    error: str
    versions: dict[str, str]

    @classmethod
    def of(cls, run: Run, task: str, error: str, mask: Callable[[str], str]) -> Failure:
        """Masked now: by the time of the report, the secrets may have changed or gone."""
        plan = [*run.planned, *map(str, run.part(Schedule).turns)]
        # A run that ends early has not told what went wrong before.
        errors = [error, *(line for line in failures(run) if line not in error)]
        return cls(
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            operation=run.operation,
            task=task,
            plan=shortened(mask("\n".join(plan))),
            error=shortened(mask("\n".join(errors))),
            versions=cluster_versions(run),
        )

    @classmethod
    def read(cls, state: StateFolder) -> Failure | None:
        if (content := state.read(FAILURE_NOTE)) is None:
            return None
        try:
            note = json.loads(content)
            if note.pop("format") == FAILURE_FORMAT:
                return cls(**note)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise KilnError(f"{state.path / FAILURE_NOTE} is damaged, or from a newer Kiln")

    def write(self, state: StateFolder) -> None:
        state.write(FAILURE_NOTE, json.dumps({"format": FAILURE_FORMAT, **asdict(self)}, indent=2) + "\n")


def shortened(text: str) -> str:
    lines, half = text.splitlines(), _MAX_LINES // 2
    if len(lines) <= _MAX_LINES:
        return text
    return "\n".join([*lines[:half], f"({len(lines) - _MAX_LINES} lines left out)", *lines[-half:]])
