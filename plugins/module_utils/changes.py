"""The five kinds of change, shared by every plan."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from .errors import KilnError

ABSENT = "absent"


class Kind(str, Enum):
    LIVE = "live"
    RESTART = "needs a restart"
    REBUILD = "needs a rebuild"
    MOVE = "needs a move"
    REFUSED = "refused"


@dataclass(frozen=True)
class Change:
    """One difference between what is and what is wanted. It is shown to users, so it never holds a secret."""

    field: str
    before: str
    after: str
    kind: Kind = Kind.LIVE
    stored: bool = False  # An earlier run wrote it down, and only the restart is outstanding.
    advice: str = ""
    details: tuple[str, ...] = ()  # More lines about `after`, which only a diff shows.

    @property
    def acts(self) -> bool:
        """Whether applying the plan writes anything for this change."""
        return self.kind in (Kind.LIVE, Kind.RESTART) and not self.stored

    def __str__(self) -> str:
        advice = f": {self.advice}" if self.advice else ""
        return f"{self.field}: {self.before} -> {self.after} ({self.kind.value}{advice})"


def creation(what: str, description: str = "present") -> Change:
    return Change(what, ABSENT, description)


def deletion(what: str, description: str = "present") -> Change:
    return Change(what, description, ABSENT)


def raise_refusals(changes: Iterable[Change]) -> None:
    if refused := [str(change) for change in changes if change.kind is Kind.REFUSED]:
        raise KilnError("; ".join(refused))


def as_diff(name: str, changes: Iterable[Change]) -> dict[str, str]:
    """One resource's changes in the form that `--diff` prints."""
    listed = list(changes)
    return {
        "before_header": name,
        "after_header": name,
        "before": "".join(f"{change.field}: {change.before}\n" for change in listed),
        "after": "".join(map(_after, listed)),
    }


def _after(change: Change) -> str:
    details = "".join(f"  {line}\n" for line in change.details)
    return f"{change.field}: {change.after}  # {change.kind.value}\n{details}"
