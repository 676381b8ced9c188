"""A run's word that it is changing a cluster. All of it is in its name, so any store that lists names can keep it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ...module_utils.errors import KilnError
from ...module_utils.marks import CLAIM_PREFIX

# Nothing renews a claim or the Lease while the user's own tasks run, so they should outlast those.
DURATION = timedelta(minutes=15)
TAKE_OVER = "cluster_take_over"

_NAME = re.compile(rf"{CLAIM_PREFIX}([a-z0-9-]+)_(\w+?)_(\d{{1,11}})_([\w.-]+)\.(\w+)")


class Taken(KilnError):
    """Someone else is changing the cluster."""

    def __init__(self, holder: str, what: str, until: datetime) -> None:
        super().__init__(
            f"{holder} is changing this cluster, and holds {what} until {until:%H:%M} UTC; "
            f"wait, or if that run is dead, add -e {TAKE_OVER}={holder}"
        )


@dataclass(frozen=True)
class Claim:
    cluster: str
    owner: str  # The cluster's id.
    until: datetime
    holder: str  # HOST/FOLDER.

    @classmethod
    def parse(cls, name: str) -> Claim | None:
        if not (match := _NAME.fullmatch(name)):
            return None
        cluster, owner, until, host, folder = match.groups()
        return cls(cluster, owner, datetime.fromtimestamp(int(until), UTC), f"{host}/{folder}")

    @property
    def name(self) -> str:
        return f"{CLAIM_PREFIX}{self.cluster}_{self.owner}_{self.until.timestamp():.0f}_{self.holder.replace('/', '.')}"

    @property
    def has_expired(self) -> bool:
        return self.until <= datetime.now(UTC)
