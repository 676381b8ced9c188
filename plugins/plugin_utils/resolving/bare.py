"""The spec of a machine that is no VM."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..inventory.specs import FIRST_NIC, NO_HYPERVISOR, PREINSTALLED, NodeSpec, Role
from ..providers.distribution import Distribution
from .nodes import Reject

# All other variables that start with `vm_` describe a VM.
VARIABLES_OF_BARE = ("vm_hypervisor", "vm_state", "vm_hostname", "vm_boot_timeout", "vm_ip", "vm_ip6")


def is_bare(wanted: Sequence[str], hypervisors: Collection[str]) -> bool:
    return [name.lower() for name in wanted] == [NO_HYPERVISOR] and wanted[0] not in hypervisors


def as_bare(node: NodeSpec, distribution: Distribution, reject: Reject) -> NodeSpec:
    """What its groups say of VMs is not meant for it."""
    if node.role is Role.VM or not distribution.role_steps:
        advice = "put it in control_plane or workers of a cluster with a distribution, or in none of Kiln's groups"
        reject("vm_hypervisor", f"a machine that is no VM can only join Kubernetes; {advice}")
    if node.state == "stopped":
        reject("vm_state", "Kiln has no power switch for a machine that is no VM; use running or absent")
    nic = replace(node.nics[0], name=FIRST_NIC, network=None, bridge=None, mac=None, vlan=None, mtu=None)
    own = node.connection.own
    return replace(
        node,
        bare=True,
        hypervisors=(),
        first_boot=distribution.first_boot or PREINSTALLED,
        boot_timeout=node.settings["vm_boot_timeout"],
        extra_disks=(),
        devices=(),
        nics=(nic,),
        user_data=(),
        ignition=(),
        connection=replace(node.connection, own=replace(own, host=own.host or node.address or node.name)),
    )
