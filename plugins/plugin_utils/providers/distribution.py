"""What the core asks of a Kubernetes distribution before its nodes exist. Its role does the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..inventory.problems import Problems
from ..inventory.specs import Inventory, NodeSpec
from ..inventory.variable import Variable
from ..model.machine import Machine
from ..model.run import Run


class Distribution:
    """Found as `DISTRIBUTION` in `distributions/NAME/distribution.py`; its role is `NAME`.

    This class itself is the distribution `none`.
    """

    variables: tuple[Variable, ...] = ()
    role_steps: tuple[str, ...] = ()  # What its role must have results of; see engine/verdict.py.
    image: str | None = None  # Its nodes' default image. `shape` turns this name, and `NAME-anything`, into a source.
    first_boot: str | None = None  # Set by a distribution whose nodes boot from its own `seed`, and have no SSH.

    def check(self, inventory: Inventory, problems: Problems) -> None:
        """Report the mistakes that show in the inventory alone."""

    def has_etcd(self, inventory: Inventory) -> bool:
        return True

    def mint(self, inventory: Inventory) -> dict[str, Any]:
        """Its section of a new secrets file. Whatever `Secrets.derive` can give needs no section."""
        return {}

    def prepare(self, run: Run, problems: Problems) -> None:
        """Fetch and validate what the nodes will need. Called once: after placement, before any VM changes."""

    def shape(self, run: Run, machine: Machine, spec: NodeSpec) -> NodeSpec:
        """A member's spec as the hypervisor should see it."""
        return spec

    def seed(self, run: Run, machine: Machine, spec: NodeSpec, meta: Mapping[str, str]) -> dict[str, str]:
        """The NoCloud files of a member, if `first_boot` is set. `meta` is the core's meta-data for it."""
        return {}

    def render(self, run: Run, machine: Machine, spec: NodeSpec, problems: Problems) -> dict[str, str]:
        """A new member's configs by file name, for people to review. The run has no survey, and stand-in secrets."""
        return {}
