"""What `discover`, `adopt` and `release` ask of a distribution."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...module_utils.changes import Change
from ..inventory.problems import Problems
from ..inventory.specs import Role
from ..model.machine import Machine
from ..model.run import Run
from .registry import load


@dataclass
class Description:
    """A running cluster in the inventory's words, without a secret. What several nodes share ends in group vars."""

    roles: dict[str, Role] = field(default_factory=dict)  # By machine. The others join no cluster.
    cluster: dict[str, Any] = field(default_factory=dict)  # Cluster-wide variables.
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)  # Variables by machine; `NAME__layer` too.
    # By machine and MAC, more keys of `vm_nics`. The core reads them itself from a node that has SSH.
    nics: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    unexpressed: list[str] = field(default_factory=list)  # Each names its machine, and says what to do.


class Adoption(ABC):
    """Found as `ADOPTION` in `distributions/NAME/adoption.py`, and made anew for each task.

    The machines that it is given have a spec, `built`, an address and a jump, like any other. Where the distribution
    has SSH, `Ssh(run)` logs in to them, as the user until they have been adopted. It raises KilnError to refuse.
    """

    def __init__(self, run: Run) -> None:
        self.run = run

    @abstractmethod
    def describe(self, machines: Sequence[Machine]) -> Description:
        """For `discover`, whose running machines all have the role VM so far, and which has no secrets.

        A machine that is silent, or of another cluster than most, is a line in `unexpressed`. Changes nothing.
        """

    @abstractmethod
    def inspect(self, machines: Sequence[Machine], problems: Problems) -> Mapping[str, Sequence[Change]]:
        """Learn the cluster from the members that are to be adopted, and give what `site` would then change on each.

        It puts its section into `run.known_secrets`, and the founding and its facts into the record, so that `Steps`
        works from then on. Where the run has those already, the machines must belong to that very cluster.
        A wrong role or hostname, and nodes of two clusters, are problems. Changes nothing on a node or on disk.
        """

    @abstractmethod
    def take(self, machines: Sequence[Machine]) -> None:
        """Once the secrets are stored, and before the marks: whatever the nodes need, and the client configs.

        It restarts nothing, and may be repeated.
        """

    def release(self, machines: Sequence[Machine]) -> None:  # noqa: B027
        """Before the marks go: leave each running member fit to go on without Kiln, and restart nothing."""


def adoption_for(run: Run) -> Adoption | None:
    """None where there is no Kubernetes."""
    if run.cluster.distribution == "none":
        return None
    adoption: type[Adoption] = load("distributions", run.cluster.distribution, "adoption")
    return adoption(run)
