"""The guard that keeps every step from costing etcd its quorum, or the cluster its last control-plane node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...module_utils.errors import KilnError
from ..kubernetes.api import Api
from ..model.run import Run
from .steps import Steps


@dataclass(frozen=True)
class Quorum:
    """The control plane at one moment, by hostname."""

    voters: frozenset[str]
    healthy: frozenset[str]
    has_etcd: bool = True
    errors: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def observe(cls, run: Run, steps: Steps, api: Api) -> Quorum:
        """A server counts as healthy only if its own API server says so now. A Node's Ready may be a minute old."""
        ready, errors = api.health()
        voters = steps.etcd_members(api) if steps.has_etcd else [m.hostname for m in run.control_plane if m.found]
        return cls(
            frozenset(voters),
            frozenset(server.hostname for server in ready) & frozenset(voters),
            steps.has_etcd,
            {run.machines[name].hostname: error for name, error in errors.items()},
        )

    @property
    def down(self) -> frozenset[str]:
        return self.voters - self.healthy

    def without(self, server: str) -> Quorum:
        return replace(self, voters=self.voters - {server}, healthy=self.healthy - {server})

    def with_healthy(self, server: str) -> Quorum:
        return replace(self, voters=self.voters | {server}, healthy=self.healthy | {server})

    def with_down(self, server: str) -> Quorum:
        return replace(self, healthy=self.healthy - {server}, errors={**self.errors, server: "it stops too"})

    def stops_without(self, server: str) -> bool:
        """Whether the API is down for as long as the server is."""
        return len(self.healthy - {server}) < self._needed(len(self.voters))

    def allow_pause(self, server: str) -> None:
        """One or two servers can never spare one, so they may pause if nothing else is down."""
        cannot_spare_any = len(self.voters) <= self._needed(len(self.voters))
        if self.stops_without(server) and not (cannot_spare_any and self.down <= {server}):
            raise KilnError(f"taking {server} down would lose etcd's quorum: {self.describe_down(server)}")

    def allow_removal(self, server: str) -> None:
        rest = self.without(server)
        if not rest.voters:
            raise KilnError(f"{server} is the last control-plane node; add another first, or use destroy")
        if len(rest.healthy) < self._needed(len(rest.voters)):
            raise KilnError(f"removing {server} would lose etcd's quorum: {self.describe_down(server)}")

    def describe_down(self, apart_from: str) -> str:
        others = sorted(self.down - {apart_from})
        listed = ", ".join(f"{name} is down ({self.errors.get(name, 'its VM is not running')})" for name in others)
        return f"of {len(self.voters)} servers, {listed}. Bring back, replace or remove what is down first"

    def _needed(self, size: int) -> int:
        return size // 2 + 1 if self.has_etcd else 1
