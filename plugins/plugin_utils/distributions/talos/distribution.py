"""Talos, up to the moment at which its VMs start. Every run loads this file, so it imports the rest only on use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...inventory.problems import Problems
from ...inventory.specs import Inventory, NodeSpec
from ...model.machine import Machine
from ...model.run import Run
from ...providers.distribution import Distribution
from .variables import VARIABLES


class Talos(Distribution):
    variables = VARIABLES
    role_steps = (
        "talos_credentials",
        "talos_config control_plane",
        "talos_bootstrap",
        "talos_config worker",
        "talos_ready",
    )
    image = first_boot = "talos"

    def check(self, inventory: Inventory, problems: Problems) -> None:
        from .checks import check_inventory

        check_inventory(inventory, problems)

    def mint(self, inventory: Inventory) -> dict[str, Any]:
        from .provisioning import mint

        return mint(inventory)

    def prepare(self, run: Run, problems: Problems) -> None:
        from .provisioning import prepare

        prepare(run, problems)

    def shape(self, run: Run, machine: Machine, spec: NodeSpec) -> NodeSpec:
        from .provisioning import shape

        return shape(run, machine, spec)

    def seed(self, run: Run, machine: Machine, spec: NodeSpec, meta: Mapping[str, str]) -> dict[str, str]:
        from .provisioning import seed

        return seed(run, machine, spec, meta)

    def render(self, run: Run, machine: Machine, spec: NodeSpec, problems: Problems) -> dict[str, str]:
        from .provisioning import render

        return render(run, spec, problems)


DISTRIBUTION = Talos()
