"""What one run of a playbook knows. Action plugins hand it on through `RunStore`, never through facts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..module_utils.changes import Change, Kind
from ..module_utils.errors import KilnError
from .hypervisors.base import FoundVm, Survey
from .inventory.specs import ClusterSpec, Inventory, NodeSpec, Role
from .planning.provenance import Built, Record
from .state.folder import StateFolder
from .state.secrets import Secrets


@dataclass
class Machine:
    """One VM of the cluster: wanted, found, or both."""

    name: str
    role: Role
    hypervisor: str | None  # None while it may be on a hypervisor that did not answer.
    spec: NodeSpec | None  # As the inventory has it now, placed and with MACs; None if it left the inventory.
    found: FoundVm | None  # As of the last survey.
    built: Built | None = None  # What the guest really has; None only where `hypervisor` is, or it never existed.
    recorded: Record | None = None  # The record in its mark.
    selected: bool = True
    arch: str = "x86_64"
    running: bool = False  # As of the last applied plan.
    fresh: bool = False  # This run created or rebuilt it.
    leaving: bool = False  # `vm_state: absent` or pruned. A member's VM stays until it is ordered deleted.
    address: str | None = None
    jump: tuple[str, ...] = ()  # The `ssh` arguments of the host through which it is reached.
    reached: bool = False  # It answered over SSH in this run.
    error: str = ""  # Why it did not, or why its API did not: the summary fails with this and its console's tail.
    console: str | None = None
    changes: list[Change] = field(default_factory=list)  # Of the VM, as of the last plan that converged it.

    @property
    def exists(self) -> bool:
        """Unlike `found`, this follows what the run has created and deleted since the survey."""
        return self.recorded is not None

    @property
    def vm_name(self) -> str:
        return self.found.name if self.found else self.spec.vm_name if self.spec else self.name

    @property
    def hostname(self) -> str:
        """Its name in the guest and in Kubernetes."""
        source = self.built or self.spec
        return source.hostname if source else self.name

    @property
    def answers(self) -> bool:
        """Whether it is meant to answer: it runs, and the inventory lets Kiln wait for it."""
        return self.running and bool(self.spec and self.spec.boot_timeout)

    @property
    def awaited(self) -> bool:
        """Whether this run should wait for it and work on it."""
        return self.selected and self.answers and not self.leaving

    def pending(self, kind: Kind) -> list[Change]:
        return [change for change in self.changes if change.kind is kind]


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
    surveys: dict[str, Survey] = field(default_factory=dict)
    unobserved: dict[str, str] = field(default_factory=dict)  # Why, by hypervisor.
    machines: dict[str, Machine] = field(default_factory=dict)  # The control plane first.
    record: Record = field(default_factory=Record)
    locked: bool = False  # It holds the state folder's lock.
    prepared: bool = False
    gone: bool = False  # The last survey of a `destroy` heard from every hypervisor, and found nothing left.
    busy: tuple[str, ...] = ()  # The hypervisors that have batches to run.
    planned: list[str] = field(default_factory=list)  # Every change so far, for the note of a failure.
    failures: list[str] = field(default_factory=list)  # The summary fails the run with these.
    notes: list[str] = field(default_factory=list)  # The summary prints these,
    commands: list[str] = field(default_factory=list)  # and these, as the commands to try next.
    memo: dict[str, Any] = field(default_factory=dict)  # What a subject passes between its own tasks, by its name.

    @property
    def cluster(self) -> ClusterSpec:
        return self.inventory.cluster

    @property
    def may_change(self) -> bool:
        return not self.check_mode and self.operation != "status"

    @property
    def state(self) -> StateFolder:
        return StateFolder(self.cluster.state_dir)

    @property
    def secrets(self) -> Secrets:
        if self.known_secrets is None:
            raise KilnError(f"cluster {self.cluster.name} has no secrets in {self.state.path}; run site.yml first")
        return self.known_secrets

    @property
    def members(self) -> list[Machine]:
        """Every machine with a Kubernetes role, in the inventory or not, existing or not."""
        return [machine for machine in self.machines.values() if machine.role is not Role.VM]

    @property
    def control_plane(self) -> list[Machine]:
        return [machine for machine in self.machines.values() if machine.role is Role.CONTROL_PLANE]

    @property
    def record_is_stale(self) -> bool:
        """Whether some mark lacks the current record; the `machines` role writes it with the intent `record`."""
        return any(machine.exists and machine.recorded != self.record for machine in self.machines.values())

    def remember(self, *, founded: bool | None = None, facts: Mapping[str, str | None] | None = None) -> None:
        """Change the cluster's record. A fact set to None is dropped."""
        if founded:
            facts = {"distribution": self.cluster.distribution, **(facts or {})}
        merged = {key: value for key, value in {**self.record.facts, **(facts or {})}.items() if value is not None}
        record = replace(self.record, founded=self.record.founded if founded is None else founded, facts=merged)
        if record != self.record:
            self.record = replace(record, serial=record.serial + 1)
