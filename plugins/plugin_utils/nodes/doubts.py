"""An address that DHCP gave out is trusted only for a while, and then looked up again.

A guest may move on from its first lease: Flatcar's initramfs asks under another client id than its system does.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from ..model.machine import Machine
from ..model.run import Run

_FIRST_PATIENCE = 20.0


@dataclass
class Doubts:
    """Lasts from the first attempt to log in until the last."""

    names: set[str] = field(default_factory=set)  # The machines that were silent at the address last found.
    since: float = field(default_factory=time.monotonic)

    def timeout(self, machine: Machine, boot_timeout: float) -> float:
        """How long to wait at the present address. This doubles, so that even a long boot takes few rounds."""
        if not _is_leased(machine):
            return boot_timeout
        waited = time.monotonic() - self.since
        return max(min(max(waited, _FIRST_PATIENCE), boot_timeout - waited), 0)

    def is_worth_another_look(self, machine: Machine, boot_timeout: float) -> bool:
        in_time = time.monotonic() - self.since < boot_timeout
        return _is_leased(machine) and (in_time or machine.name not in self.names)


def doubts_of(run: Run) -> Doubts:
    """The open ones, or a fresh start."""
    doubts = run.part(Doubts)
    return doubts if doubts.names else Doubts()


def _is_leased(machine: Machine) -> bool:
    return machine.built is not None and not machine.built.lifeline.addresses
