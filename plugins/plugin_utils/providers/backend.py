"""What the core asks of a hypervisor back end. A back end decides; its role and its modules act."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from importlib.util import find_spec
from typing import Any

from ...module_utils.changes import Change
from ..inventory.problems import Problems
from ..inventory.specs import HypervisorSpec, Inventory, NicSpec, NodeSpec
from ..inventory.variable import Variable
from ..model.provenance import Provenance
from ..model.survey import FoundVm, OtherVm, Survey
from .table import Phase, Step

Arguments = dict[str, Any]
Batches = dict[Step, Arguments]  # What each step's module is given.
Results = Mapping[Step, Arguments]

# Distributions install their libraries for this one, whatever newer Python discovery would prefer.
_SYSTEM_PYTHON = "/usr/bin/python3"


class Intent(StrEnum):
    CONVERGE = "converge"  # Create the VM, or apply live changes and store those that need a restart.
    RESTART = "restart"  # Shut it down and start it, so that stored changes take effect.
    STAGE = "stage"  # Make ready the next generation's image and seed, leaving the VM alone.
    REBUILD = "rebuild"  # Stop it, swap in the next generation's root disk and seed, converge, and drop the old ones.
    DELETE = "delete"  # Delete it, or its remnants, with all the disks that Kiln made for it.
    RECORD = "record"  # Rewrite its mark and nothing else.
    # Mark `Order.other`, noting which of its disks and NICs the spec's are, and change nothing else. The plan's
    # changes are those that CONVERGE would find afterwards; the core shows them, and a refused one stops the run.
    ADOPT = "adopt"
    RELEASE = "release"  # Take its mark off, and change nothing else.
    STOP = "stop"  # Write its mark, keep it from starting with its host, and shut it down.
    START = "start"  # The reverse.
    STAGE_MOVE = "stage_move"  # Try what a move needs, and make it ready on the target, leaving the VM alone.
    # Take it to the hypervisor that gets the order, and its disks to their storages. Then delete what it left
    # anywhere, and start it if its spec says so. It may be there already.
    MOVE = "move"


@dataclass(frozen=True)
class Passage:
    """How a VM would get to a hypervisor, and its disks to their storages."""

    obstacles: Sequence[tuple[str, str]] = ()  # Each a variable and a message.
    why_cold: str = ""  # Empty if it can keep running.
    needs: Mapping[str, int] = field(default_factory=dict)  # Bytes, by the target's storage.
    copies: bool = True  # False where only leftovers remain to be deleted.


@dataclass(frozen=True)
class Order:
    """What is wanted of one VM. `spec` and `provenance` are None for DELETE and RELEASE, and `spec` for RECORD,
    STOP and START.
    """

    intent: Intent
    name: str  # In the inventory.
    vm_name: str
    found: FoundVm | None
    spec: NodeSpec | None = None  # With MACs, and with whatever needs a rebuild held at its built value.
    provenance: Provenance | None = None  # For the mark; for STAGE and REBUILD, the next generation's.
    # Renders the first-boot files, given more keys for meta-data: `user-data`, `meta-data` and `network-config`,
    # or `ignition` alone, or nothing. Call it only for a seed that must be written.
    seed: Callable[[Mapping[str, str]], dict[str, str]] = field(default=lambda meta: {}, repr=False)
    prune_disks: frozenset[str] = frozenset()  # Extra disks to delete, by name.
    other: OtherVm | None = None  # For ADOPT, which has no `found`. The spec's NICs that it has carry their real MACs.
    autostart: bool = False  # For START.
    target: str = ""  # For a move,
    live: bool = False  # which was announced to be one without downtime.


@dataclass(frozen=True)
class Request:
    """Everything that a back end needs to plan for one hypervisor."""

    inventory: Inventory
    owner: str  # The cluster's id.
    hypervisor: HypervisorSpec
    surveys: Mapping[str, Survey]  # Of every hypervisor that answered.
    orders: Sequence[Order]  # For the selected VMs of this hypervisor.
    residents: Sequence[NodeSpec] = ()  # Every node that is or will be on it, selected or not.
    shared: bool = False  # Also converge what the VMs share, such as networks.
    destroy: bool = False  # Remove all that bears the cluster's mark.
    release: bool = False  # Also take the mark off what the VMs share.
    refresh: bool = False  # Fetch the orders' images anew.
    # One dict for all the requests of a plan, so that hypervisors can divide shared work such as handing out ids.
    ledger: dict[str, Any] = field(default_factory=dict)

    @property
    def survey(self) -> Survey:
        return self.surveys[self.hypervisor.name]


@dataclass
class Plan:
    changes: dict[str, list[Change]] = field(default_factory=dict)  # By order name.
    shared: dict[Phase, list[Change]] = field(default_factory=dict)  # The hypervisor's own.
    batches: Batches = field(default_factory=dict)  # Only of the steps that have work.
    notes: list[str] = field(default_factory=list)  # For the summary: a disk that left the inventory, and the like.


@dataclass(frozen=True)
class Route:
    """Where a step's module runs."""

    on_controller: bool = True
    become: bool = False
    libraries: tuple[str, ...] = ()  # On a local hypervisor, Ansible's own Python is used if it has these.

    def python(self, hypervisor: HypervisorSpec) -> str:
        if self.on_controller:
            return sys.executable
        if hypervisor.python:
            return hypervisor.python
        return sys.executable if hypervisor.local and all(map(find_spec, self.libraries)) else _SYSTEM_PYTHON


class Backend(ABC):
    """Found as `BACKEND` in `hypervisors/NAME/backend.py`. Its hosts are in `NAME_hosts`; its role is `NAME_vms`."""

    steps: type[Step]
    carrier = ""  # A module that runs consecutive steps in one call,
    carried: Collection[Step] = ()  # and those that it can run. None may build on the result of another.
    variables: tuple[Variable, ...] = ()

    def check(self, inventory: Inventory, hypervisor: HypervisorSpec, problems: Problems) -> None:  # noqa: B027
        """Report the mistakes in the hypervisor's own variables."""

    def check_access(self, hypervisor: HypervisorSpec, problems: Problems) -> None:  # noqa: B027
        """Report what Kiln lacks to talk to it."""

    @abstractmethod
    def fit(self, node: NodeSpec, hypervisor: HypervisorSpec, problems: Problems) -> NodeSpec:
        """Report why the node cannot live on this hypervisor, and fill in what the hypervisor decides."""

    def is_private(self, nic: NicSpec, hypervisor: HypervisorSpec, survey: Survey | None = None) -> bool:
        """Whether only this hypervisor and its guests can reach the NIC. A survey tells of others' networks too."""
        return False

    def jump(self, hypervisor: HypervisorSpec) -> tuple[str, ...]:
        """The `ssh` arguments that lead to its private networks; none if the controller is on them."""
        return ()

    @abstractmethod
    def route(self, hypervisor: HypervisorSpec, step: Step) -> Route: ...

    @abstractmethod
    def survey_batches(
        self, inventory: Inventory, owner: str | None, hypervisor: HypervisorSpec, others: Sequence[str] = ()
    ) -> Batches:
        """Of the phases SURVEY and SETUP. `owner` is None without secrets.

        `others` has name patterns, as for `fnmatchcase`, of the VMs that `Survey.others` is to describe.
        """

    def is_due(self, step: Step, results: Results) -> bool:
        """Whether a planned step is still called for, given the results of the earlier ones."""
        return True

    def finalise(self, step: Step, arguments: Arguments, results: Results) -> Arguments:
        """Fill in the arguments that only the results of earlier steps can give."""
        return arguments

    @abstractmethod
    def read_survey(
        self, inventory: Inventory, owner: str | None, hypervisor: HypervisorSpec, results: Results
    ) -> Survey:
        """Make sense of the survey's results, or raise KilnError if the hypervisor did not answer."""

    @abstractmethod
    def exchange_claims(self, hypervisor: HypervisorSpec, add: Sequence[str], remove: Sequence[str]) -> Sequence[str]:
        """Add and remove claims by name, and then list them. It works from the controller, in the midst of any task."""

    @abstractmethod
    def plan(self, request: Request, problems: Problems) -> Plan:
        """A pure function. Any problem or refused change stops the run before a batch is sent."""

    @abstractmethod
    def passage(self, request: Request, order: Order) -> Passage:
        """A pure function, of a MOVE order for the request's hypervisor. The VM is on one of the same kind."""

    @abstractmethod
    def guests_batch(
        self, owner: str, hypervisor: HypervisorSpec, nodes: Sequence[NodeSpec], *, wait: int, console: bool
    ) -> Batches:
        """The batch of the phase GUESTS, whose module waits up to `wait` seconds for addresses.

        Its result is `{"guests": {vm_name: {"addresses": {mac: [address]}, "console": tail}}}`.
        """
