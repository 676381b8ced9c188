"""One machine of the cluster, as a run knows it."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils.changes import Change, Kind
from ..inventory.specs import Connection, NodeSpec, Role
from .provenance import Built
from .survey import FoundVm, OtherVm


@dataclass
class Machine:
    """One VM of the cluster, or a machine that is no VM: wanted, found, or both."""

    name: str
    role: Role
    hypervisor: str | None  # None while it may be on a hypervisor that did not answer.
    spec: NodeSpec | None  # As the inventory has it now, placed and with MACs; None if it left the inventory.
    found: FoundVm | None  # As of the last survey.
    built: Built | None = None  # What the guest really has; None only where `hypervisor` is, or it never existed.
    exists: bool = False  # Unlike `found`, this follows what the run has created and deleted since the survey.
    selected: bool = True
    arch: str = "x86_64"
    running: bool = False  # As of the last applied plan.
    fresh: bool = False  # This run created or rebuilt it.
    leaving: bool = False  # `vm_state: absent` or pruned. A member's VM stays until it is ordered deleted.
    halted: bool = False  # It is down since `stop`, and its spec's state is `stopped` for as long.
    ghost: bool = False  # A VM that came back with an abandoned hypervisor, and is no node any more.
    address: str | None = None
    jump: tuple[str, ...] = ()  # The `ssh` arguments of the host through which it is reached.
    connection: Connection = field(default_factory=Connection)  # As far as the inventory's counts for it.
    port: int | None = None  # Where its sshd has answered, if the inventory names another than the usual.
    reached: bool = False  # It answered over SSH in this run.
    error: str = ""  # Why it did not, or why its API did not: the summary fails with this and its console's tail.
    console: str | None = None
    changes: list[Change] = field(default_factory=list)  # Of the VM, as of the last plan that converged it.
    other: OtherVm | None = None  # The unmarked VM of its name, which `adopt` would take.

    @property
    def bare(self) -> bool:
        return bool(self.spec and self.spec.bare)

    @property
    def vm_name(self) -> str:
        return self.found.name if self.found else self.spec.vm_name if self.spec else self.name

    @property
    def hostname(self) -> str:
        """Its name in the guest and in Kubernetes."""
        source = self.built or self.spec
        return source.hostname if source else self.name

    @property
    def epoch(self) -> str:
        return self.built.epoch if self.built else ""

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
