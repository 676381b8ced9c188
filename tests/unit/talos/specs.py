"""Specs and configs for Talos's tests, without a hypervisor."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.variables import VARIABLES
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import ClusterSpec, Inventory, Role
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.values import Origin
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.variables import NODE_VARIABLES
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.machine import Machine
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.provenance import Provenance
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.rebuilds import built_from
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.distribution import Distribution
from ansible_collections.kiln.cluster.plugins.plugin_utils.resolving.nodes import build_node
from ansible_collections.kiln.cluster.plugins.plugin_utils.resolving.reader import defaults
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets

TABLE = {variable.name: variable for variable in (*NODE_VARIABLES, *VARIABLES)}


def settings(**given):
    parsed = {name: TABLE[name].parse(value, Origin(name)) for name, value in given.items()}
    return defaults(TABLE.values()) | {"cluster_ready_timeout": 60, "cluster_secrets": None} | parsed


def node(name="cp-1", role=Role.CONTROL_PLANE, **given):
    given = {"vm_bridge": "br0", "vm_ip": "10.9.0.11/24", "vm_mac": "52:54:00:00:00:11", **given}
    talos = Distribution()
    talos.image = talos.first_boot = "talos"
    return build_node(name, role, ("hv",), settings(**given), talos, lambda *_: None)


def existing(run, generation=0):
    """Give each machine a VM, as a survey would."""
    for machine in run.machines.values():
        machine.built, machine.exists = built_from(machine.spec, run.secrets), True
        provenance = Provenance("lab", machine.name, machine.role, generation, machine.built, run.record)
        machine.found = SimpleNamespace(name=machine.name, provenance=provenance)
    return run


def inventory(*nodes, vip=None, state_dir=Path("unused"), **given):
    cluster = ClusterSpec("lab", "talos", state_dir, vip, None, (), True, False, (), settings(**given))
    return Inventory(cluster, {}, {spec.name: spec for spec in nodes})


def run_of(folder, bundle, *nodes, **given):
    run = Run(inventory(*nodes, state_dir=folder, **given), "site", frozenset(), False, False, folder)
    run.known_secrets = replace(Secrets.mint("lab"), sections={"talos": bundle})
    run.machines = {s.name: Machine(s.name, s.role, "hv", s, None, running=True, address=s.address) for s in nodes}
    return run
