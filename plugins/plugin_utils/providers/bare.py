"""What the core asks of a machine that is no VM of Kiln's, and so keeps its mark on itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.machine import Machine
from ..model.run import Run
from .registry import load


@dataclass(frozen=True)
class Sighting:
    subject: str  # What tells it from any other machine, and from a copy of its disk.
    arch: str  # x86_64 or aarch64.
    addresses: tuple[str, ...]  # Its own, without prefixes. The first is the one at which it answered.
    mark: str = ""  # As it was last given to `Bare.mark`.
    occupant: str = ""  # The Kubernetes that it has, such as "k3s". Without a mark, only `adopt` takes such a machine.
    claims: Sequence[str] = ()  # Their names.


class Bare(ABC):
    """Found as `BARE` in `distributions/NAME/bare.py`. Machines are worked on in threads; errors are KilnError.

    The machine has its spec and its jump. For `look`, its address is `vm_ip` or else `ansible_host`, which may be
    a name, and the run may have no secrets yet.
    """

    def __init__(self, run: Run, machine: Machine) -> None:
        self.run, self.machine = run, machine

    @abstractmethod
    def look(self) -> Sighting:
        """Changes nothing, and waits only for a machine that is known to be on its way back."""

    @abstractmethod
    def mark(self, text: str) -> None:
        """Keep this mark, or with an empty text none. A new machine gets it before the distribution's role runs."""

    @abstractmethod
    def exchange_claims(self, add: Sequence[str], remove: Sequence[str]) -> Sequence[str]:
        """As a back end does. They outlast a reboot."""

    @abstractmethod
    def clear(self) -> None:
        """Take Kubernetes and its data off, and the mark last. The machine goes on answering `look`."""


def bare_for(run: Run, machine: Machine) -> Bare:
    bare: type[Bare] = load("distributions", run.cluster.distribution, "bare")
    return bare(run, machine)
