"""What is true of the whole cluster, such as its founding, and who keeps a copy of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Record:
    """What is true of the whole cluster. Every mark holds a copy, and the highest serial wins."""

    serial: int = 0
    founded: bool = False
    facts: Mapping[str, str] = field(default_factory=dict)  # The distribution's own: short, and never a secret.


@dataclass
class Records:
    """The record, and the copies that machines keep of it. Nothing above this knows that a copy is a VM's mark."""

    current: Record = field(default_factory=Record)
    copies: dict[str, Record] = field(default_factory=dict)  # By keeper.

    def read(self, copies: Mapping[str, Record]) -> None:
        """Take in all the copies that were found, and adopt the newest."""
        self.copies = dict(copies)
        self.current = max([self.current, *copies.values()], key=lambda record: (record.serial, record.founded))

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
