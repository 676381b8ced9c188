"""What is true of the whole cluster, such as its founding, and who keeps a copy of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..inventory.specs import Subject

# The core's facts. They are not about etcd's contents, so a backup neither has nor resets them.
EPOCH = "epoch"  # How often hypervisors were abandoned.
ABANDONED = "abandoned "  # Followed by a hypervisor's name: the epoch that began then.
SEED = "seed"  # A digest by which the secrets' own is known.
GENERATIONS = "generations "  # Followed by a subject: those that nodes accept, the one in force first.
RENEWAL = "renewal"  # The newest of the secrets' that a rotation has begun with.
ROTATING = "rotating"  # How far an unfinished rotation has come.


@dataclass(frozen=True)
class Rotating:
    id: str  # That of its renewal, if it needs one.
    subjects: tuple[Subject, ...]
    done: int = 0  # Of its passes.

    def __str__(self) -> str:
        return " ".join([self.id, str(self.done), *self.subjects])


@dataclass(frozen=True)
class Record:
    """What is true of the whole cluster. Every mark holds a copy, and the highest serial wins."""

    serial: int = 0
    founded: bool = False
    facts: Mapping[str, str] = field(default_factory=dict)  # Short, and never a secret.

    @property
    def epoch(self) -> int:
        return int(self.facts.get(EPOCH, 0))

    @property
    def abandoned(self) -> dict[str, int]:
        return {key.removeprefix(ABANDONED): int(n) for key, n in self.facts.items() if key.startswith(ABANDONED)}

    @property
    def standing(self) -> dict[str, tuple[str, ...]]:
        named = (key for key in self.facts if key.startswith(GENERATIONS))
        return {key.removeprefix(GENERATIONS): tuple(self.facts[key].split()) for key in named}

    @property
    def rotating(self) -> Rotating | None:
        if ROTATING not in self.facts:
            return None
        name, done, *subjects = self.facts[ROTATING].split()
        return Rotating(name, tuple(map(Subject, subjects)), int(done))

    @property
    def distribution_facts(self) -> dict[str, str]:
        theirs = (key for key in self.facts if key not in (EPOCH, SEED, RENEWAL, ROTATING))
        return {key: self.facts[key] for key in theirs if not key.startswith((ABANDONED, GENERATIONS))}


@dataclass
class Records:
    """The record, and the copies that machines keep of it. Nothing above this knows that a copy is a VM's mark."""

    current: Record = field(default_factory=Record)
    copies: dict[str, Record] = field(default_factory=dict)  # By keeper.

    def read(self, copies: Mapping[str, Record]) -> None:
        """Take in all the copies that were found, and adopt the newest."""
        self.copies = dict(copies)
        self.current = max([self.current, *copies.values()], key=lambda each: (each.epoch, each.serial, each.founded))

    def wrote(self, keeper: str, copy: Record | None) -> None:
        """None where the keeper is gone."""
        self.copies.pop(keeper, None)
        self.copies |= {keeper: copy} if copy else {}

    def change(self, founded: bool | None, facts: Mapping[str, str | None]) -> None:
        merged = {key: value for key, value in {**self.current.facts, **facts}.items() if value is not None}
        record = replace(self.current, founded=self.current.founded if founded is None else founded, facts=merged)
        if record != self.current:
            self.current = replace(record, serial=record.serial + 1)

    @property
    def stale(self) -> bool:
        """Whether some copy is behind. The role `machines` writes them with the intent `record`."""
        return any(copy != self.current for copy in self.copies.values())
