"""A rotation is a list of passes. The marks say which one is under way, and any may be repeated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ...module_utils.errors import KilnError
from ..inventory.specs import Subject
from ..kubernetes.api import describe_errors
from ..model.machine import Machine
from ..model.run import Run
from ..nodes.waiting import for_each


class Trust(Enum):
    """How the new generation stands to the old one during a pass."""

    ACCEPTED = auto()
    IN_FORCE = auto()  # The old one is still accepted.
    ALONE = auto()


@dataclass(frozen=True)
class Pass:
    subject: Subject
    title: str
    trust: Trust | None = None  # None for what is not in Kiln's secrets.
    act: Callable[[], None] = lambda: None  # What disturbs no node. The turns follow it.
    lacking: Callable[[], Sequence[Machine]] = tuple  # Those that still need a turn, by their own word.
    give: Callable[[Machine], None] | None = None  # A machine's turn.


class Rotator(ABC):
    """A distribution's is found as `ROTATOR` in `distributions/NAME/rotator.py`. It is made anew for each task."""

    stored: frozenset[Subject] = frozenset()  # Those whose new generation must be in the secrets beforehand.

    def __init__(self, run: Run, rotation: str) -> None:
        self.run = run
        self.rotation = rotation  # Its id, which is also the new generation's.

    @abstractmethod
    def why_not(self, subject: Subject) -> str:
        """Empty if this cluster's can be rotated."""

    def mint(self) -> dict[str, Any]:
        """Its section of a renewal. Whatever can be derived needs none."""
        return {}

    @abstractmethod
    def passes(self, subject: Subject) -> list[Pass]:
        """The same whenever it is asked, and without asking a node."""

    @property
    def machines(self) -> list[Machine]:
        """Those that must have the new before the old goes."""
        return [machine for machine in self.run.members if machine.exists and not machine.leaving]


def on_all(stage: str, machines: Sequence[Machine], work: Callable[[Machine], object]) -> None:
    if errors := for_each(stage, machines, work)[1]:
        advice = "Mend that, or give a node that is lost vm_state: absent, and run rotate again."
        raise KilnError("\n".join([f"Stopped at: {stage}. {advice}", describe_errors(errors, "\n")]))
