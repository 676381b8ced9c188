"""Variables of Kiln's that are set, and that nothing in this inventory reads."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from ..inventory.addon_variables import VARIABLES as ADDON_VARIABLES
from ..inventory.problems import Problems
from ..inventory.specs import Inventory, Role
from ..inventory.variable import Scope
from ..inventory.variables import NODE_VARIABLES
from ..providers.registry import backends, distributions
from .bare import VARIABLES_OF_BARE

_OF_KUBERNETES = (
    *("cluster_vip", "cluster_endpoint", "cluster_api_names", "node_labels", "node_taints"),
    *(variable.name for variable in ADDON_VARIABLES),
)
_OF_ONE_BACKEND = {"vm_id": "proxmox", "vm_tags": "proxmox"}


def check_unused(inventory: Inventory, given: Mapping[str, Collection[str]], problems: Problems) -> None:
    """`given` has the names that each host sets. Groups share variables, so one host that reads a name is enough."""
    others = inventory.cluster.settings["cluster_other_variables"]
    for name, readers, reason in _readers(inventory):
        setters = [host for host, names in given.items() if name in names]
        if name not in others and set(readers).isdisjoint(setters):
            for host in setters:
                problems.warn(host, name, f"has no effect, {reason}")


def _readers(inventory: Inventory) -> Iterator[tuple[str, Collection[str], str]]:
    """A variable, the hosts on which it counts, and what to say if none of them has it."""
    chosen, everyone = inventory.cluster.distribution, [*inventory.nodes, *inventory.hypervisors]
    members = [node.name for node in inventory.nodes.values() if node.role is not Role.VM]
    for_members = "as only the nodes in control_plane and workers read it; set it for those, or remove it"

    for kind, distribution in distributions().items():
        for variable in distribution.variables:
            if kind != chosen:
                yield variable.name, (), f"as cluster_distribution is {chosen}; remove it, or set that to {kind}"
            elif variable.scope is Scope.NODE:
                yield variable.name, members, for_members
    for name in _OF_KUBERNETES:
        if chosen == "none":
            yield name, (), "as cluster_distribution is none; remove it, or choose a distribution"
        else:
            yield name, members if name.startswith("node_") else everyone, for_members
    vms = [node.name for node in inventory.nodes.values() if not node.bare]
    if len(vms) < len(inventory.nodes):
        for name in (variable.name for variable in NODE_VARIABLES):
            if name.startswith("vm_") and name not in VARIABLES_OF_BARE:
                yield name, [*vms, *inventory.hypervisors], "as the machine has vm_hypervisor: none; remove it"
    for name, kind in _OF_ONE_BACKEND.items():
        if all(host.kind != kind for host in inventory.hypervisors.values()):
            yield name, (), f"as no host is in {kind}_hosts; remove it"
    for kind, backend in backends().items():
        hosts = [host.name for host in inventory.hypervisors.values() if host.kind == kind]
        for variable in backend.variables:
            if not hosts:
                yield variable.name, (), f"as no host is in {kind}_hosts; remove it"
            elif variable.scope is Scope.HYPERVISOR:
                yield variable.name, hosts, f"as only the hosts in {kind}_hosts read it; set it for those"
