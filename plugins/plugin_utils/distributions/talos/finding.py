"""Reads running nodes that are not yet Kiln's, and works out what it must keep of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ....module_utils.errors import KilnError
from ...inventory.specs import Role
from ...model.machine import Machine
from ...model.run import Run
from . import bundle
from .addressing import link_with, macs_of
from .blueprint import Blueprint, as_built
from .footing import Footing, is_footing_or_guess
from .generator import Generator
from .heritage import Heritage
from .node import NodeApi, Running
from .patch import TOKEN_ARGUMENTS
from .patches import BadConfig, Patches
from .talosctl import Talosctl
from .versions import KUBERNETES, OLDEST_TALOS, TALOS, Pins, minor, numbers

ENDPOINT = "cluster.controlPlane.endpoint"


@dataclass(frozen=True)
class Found:
    running: Running = field(repr=False)
    hostname: str  # Its name in Kubernetes.
    link: str

    @classmethod
    def at(cls, node: NodeApi, machine: Machine) -> Found:
        running = node.inspect()
        if minor(running.talos) < OLDEST_TALOS:
            oldest = f"v1.{OLDEST_TALOS[1]}"
            raise KilnError(f"it runs Talos {running.talos}, and Kiln needs {oldest}; upgrade it with talosctl first")
        if running.active.settings.get("machine.type") == "init":
            raise KilnError(
                "its machine.type is init, which would found a new cluster after any reset; "
                "change that to controlplane with talosctl first"
            )
        macs = {nic.mac for nic in as_built(machine).nics if nic.mac}
        if macs and not as_built(machine).bare and macs.isdisjoint(macs_of(node)):
            raise KilnError(f"the Talos at {node.address} is another machine, with none of this VM's MACs; check vm_ip")
        names = [each["nodename"] for each in node.specs("nodename")]
        if not names:
            raise KilnError("it has no name in Kubernetes yet; wait until it has joined")
        return cls(running, names[0], link_with(node.address, node.specs("addresses")))

    @property
    def role(self) -> Role:
        return Role.WORKER if self.running.active.settings.get("machine.type") == "worker" else Role.CONTROL_PLANE

    @property
    def cluster(self) -> tuple[object, ...]:
        """What the nodes of one cluster agree on."""
        return tuple(self.running.active.settings.get(path) for path in ("cluster.id", "cluster.ca.crt"))


def oldest_pins(servers: Sequence[Found]) -> Pins:
    kubernetes = min(filter(None, (each.running.kubernetes for each in servers)), key=numbers, default=None)
    return Pins.choose({TALOS: min((each.running.talos for each in servers), key=numbers), KUBERNETES: kubernetes})


def learn_cluster(run: Run, servers: Sequence[Found]) -> tuple[bundle.Bundle, Heritage]:
    """The secrets, the name and the issuer that a cluster has."""
    pins, config = oldest_pins(servers), servers[0].running.active
    talosctl = Talosctl.find(run.cluster.settings, pins.talos)
    file = Generator(talosctl, run.scratch_dir, {}, "", pins).file(config.text)
    arguments = {name: config.settings.get(f"cluster.apiServer.extraArgs.{name}") for name in TOKEN_ARGUMENTS}
    tokens = {name: value or config.settings[ENDPOINT] for name, value in arguments.items()}
    return bundle.extract(talosctl, file), Heritage(config.settings.get("cluster.clusterName", ""), tokens)


def footing_for(blueprint: Blueprint, machine: Machine, found: Found) -> Footing | None:
    """None for a node that is as Kiln would build it, as one is that Kiln has released."""
    spec, running = as_built(machine), found.running
    if not blueprint.is_adopted(machine):
        return None
    with suppress(BadConfig):  # Its patches may fit only the footing that it has.
        differences = running.stored.differences(blueprint.config(spec, running))
        if not (spec.bare or any(map(is_footing_or_guess, differences))):
            return None
    return Footing.of(running.stored.documents, Patches.of(spec), found.link, blueprint.run.cluster.vip)
