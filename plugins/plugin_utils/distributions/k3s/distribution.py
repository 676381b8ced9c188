"""k3s, as the core sees it."""

from __future__ import annotations

from ....module_utils.errors import KilnError
from ...inventory.problems import Problems
from ...inventory.specs import Inventory, NodeSpec
from ...model.machine import Machine
from ...model.run import Run
from ...providers.distribution import Distribution
from .variables import VARIABLES


class K3s(Distribution):
    """Every run loads this file, whatever its distribution, so the rest is imported where it is needed."""

    variables = VARIABLES
    role_steps = ("k3s found", "k3s converge")

    def check(self, inventory: Inventory, problems: Problems) -> None:
        from .checks import check

        check(inventory, problems)

    def has_etcd(self, inventory: Inventory) -> bool:
        from .config import has_etcd

        return has_etcd(inventory)

    def prepare(self, run: Run, problems: Problems) -> None:
        if run.operation not in ("site", "replace", "abandon") or all(
            node.state != "running" for node in run.inventory.members
        ):
            return
        from . import identity, kept, releases
        from .fleet import is_wanted

        for variable, message in identity.refusals(run, run.record.facts) if run.record.founded else ():
            problems.add(run.cluster.name, variable, message)
        _check_names_in_use(run, problems)
        kept.check(run, problems)
        _check_default_routes(run, problems)
        try:
            releases.inventory_version(run)
            if not run.record.founded and not run.check_mode:
                for machine in filter(is_wanted, run.members):
                    spec = run.inventory.nodes[machine.name]
                    releases.fetch_release(run, spec, releases.founding_version(run), machine.arch)
        except KilnError as error:
            problems.add(run.cluster.name, identity.VERSION, str(error))

    def render(self, run: Run, machine: Machine, spec: NodeSpec, problems: Problems) -> dict[str, str]:
        from .files import rendered_files

        return rendered_files(run, machine, spec)


def _check_names_in_use(run: Run, problems: Problems) -> None:
    """A new node would take over the Node of its namesake, and be removed from the cluster along with it."""
    holders = {machine.hostname: machine.name for machine in run.members if machine.exists}
    for machine in run.members:
        if not machine.exists and not machine.leaving and machine.hostname in holders:
            advice = "choose another name, or first remove that node"
            problems.add(
                machine.name,
                "vm_hostname",
                f"the VM of {holders[machine.hostname]} is still {machine.hostname}; {advice}",
            )


def _check_default_routes(run: Run, problems: Problems) -> None:
    """Of nodes that are about to be built. Their own first-boot config may add a route, so they are asked again."""
    from .config import needs_default_route

    for machine in run.members:
        spec = machine.spec
        is_new = not machine.exists or (run.operation == "replace" and machine.name in run.selection)
        if spec is None or spec.bare or not is_new or not machine.selected or machine.leaving:
            continue
        if not any(nic.gateway or nic.gateway6 or {nic.ip, nic.ip6} & {"dhcp", "auto"} for nic in spec.nics):
            certain = needs_default_route(run.inventory, spec) and not (spec.user_data or spec.ignition)
            advice = "set it, in an air gap to any unused address of the node's network"
            report = problems.add if certain else problems.warn
            report(machine.name, "vm_gateway", f"k3s and its Services need a default route; {advice}")


DISTRIBUTION = K3s()
