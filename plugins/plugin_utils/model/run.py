"""What one run of a playbook knows. Action plugins hand it on through `RunStore`, never through facts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from ...module_utils.errors import KilnError
from ..inventory.specs import ClusterSpec, Inventory, Role, Subject
from ..state.folder import StateFolder
from ..state.secrets import Secrets
from .machine import Machine
from .record import GENERATIONS, Record, Records
from .stages import ALL_STAGES, Stage
from .survey import Survey

T = TypeVar("T")


@dataclass
class Run:
    inventory: Inventory
    operation: str  # The playbook: site, destroy, status and so on.
    selection: frozenset[str]  # The hosts within --limit.
    limited: bool
    check_mode: bool
    scratch_dir: Path  # Private, and gone when the run ends.
    confirm: str = ""
    known_secrets: Secrets | None = None
    secrets_are_new: bool = False  # They were made before any survey, and are not stored yet.
    stages: frozenset[Stage] = ALL_STAGES
    results: list[str] = field(default_factory=list)  # The steps on the controller that have one, in order.
    surveys: dict[str, Survey] = field(default_factory=dict)
    unobserved: dict[str, str] = field(default_factory=dict)  # Why, by hypervisor or machine that is no VM.
    machines: dict[str, Machine] = field(default_factory=dict)  # The control plane first.
    records: Records = field(default_factory=Records)
    locked: bool = False  # It holds the state folder's lock.
    prepared: bool = False
    restores_server: bool = False  # `replace` has come to the only server.
    gone: bool = False  # The last survey of a `destroy` heard from every hypervisor, and found nothing left.
    planned: list[str] = field(default_factory=list)  # Every change so far, for the note of a failure.
    failures: list[str] = field(default_factory=list)  # The summary fails the run with these.
    notes: list[str] = field(default_factory=list)  # The summary prints these,
    commands: list[str] = field(default_factory=list)  # and these, as the commands to try next.
    resolved: dict[str, str] = field(default_factory=dict)  # What unset versions were taken to be, by variable.
    _parts: dict[type, Any] = field(default_factory=dict, repr=False)

    def part(self, kind: type[T]) -> T:
        """What one subject passes between its own tasks: a dataclass of its own, made when first asked for."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        return cast(T, self._parts[kind])

    def keep(self, part: object) -> None:
        self._parts[type(part)] = part

    @property
    def cluster(self) -> ClusterSpec:
        return self.inventory.cluster

    @property
    def only_looks(self) -> bool:
        return self.operation in ("status", "render", "discover")

    @property
    def restores(self) -> bool:
        return self.operation == "restore" or self.restores_server

    @property
    def may_change(self) -> bool:
        return not (self.check_mode or self.only_looks)

    @property
    def state(self) -> StateFolder:
        return StateFolder(self.cluster.state_dir)

    @property
    def secrets(self) -> Secrets:
        if self.known_secrets is None:
            raise KilnError(f"cluster {self.cluster.name} has no secrets in {self.state.path}; run site.yml first")
        return replace(self.known_secrets, standing=self.record.standing)

    @property
    def members(self) -> list[Machine]:
        """Every machine with a Kubernetes role, in the inventory or not, existing or not."""
        return [machine for machine in self.machines.values() if machine.role is not Role.VM]

    @property
    def control_plane(self) -> list[Machine]:
        return [machine for machine in self.machines.values() if machine.role is Role.CONTROL_PLANE]

    @property
    def record(self) -> Record:
        return self.records.current

    def remember(self, *, founded: bool | None = None, facts: Mapping[str, str | None] | None = None) -> None:
        """Change the cluster's record. A fact set to None is dropped."""
        self.records.change(
            founded, {**({"distribution": self.cluster.distribution} if founded else {}), **(facts or {})}
        )

    def put_in_force(self, subject: Subject, *generations: str) -> None:
        """The first of them, with the others accepted too."""
        if self.secrets.renewals or subject in self.record.standing:
            self.remember(facts={GENERATIONS + subject: " ".join(dict.fromkeys(generations))})
