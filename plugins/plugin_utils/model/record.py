"""What is true of the whole cluster, such as its founding, and who keeps a copy of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Record:
    """What is true of the whole cluster. Every mark holds a copy, and the highest serial wins."""

    serial: int = 0
    founded: bool = False
    facts: Mapping[str, str] = field(default_factory=dict)  # The distribution's own: short, and never a secret.
