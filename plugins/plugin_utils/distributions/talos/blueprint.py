"""What each node of a run's cluster should be: its image and its machine config. Nothing here talks to a node."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils.errors import KilnError
from ...inventory.specs import NodeSpec
from ...kubernetes.kubeconfig import api_url, endpoint_url
from ...run import Machine, Run
from . import bundle
from .factory import DISK_IMAGE, INSTALLER_ISO, Factory, Schematic
from .generator import Generator
from .machine_config import MachineConfig
from .node import Running
from .patch import components, kiln_patch
from .talosctl import Talosctl
from .versions import Pins

FOUNDER = "talos_founder"


def pins_of(run: Run) -> Pins:
    """A cluster's versions follow the inventory until it is founded. After that only `upgrade` moves them."""
    recorded, asked = run.record.facts, run.cluster.settings
    return (
        Pins.choose(recorded, asked)
        if run.record.founded or run.operation == "restore"
        else Pins.choose(asked, recorded)
    )


def founder_of(run: Run) -> Machine | None:
    """The server to bootstrap. The marks name it beforehand, so the run after a killed one cannot pick another."""
    named = run.machines.get(run.record.facts.get(FOUNDER, ""))
    if named and named.exists:
        return named
    wanted = (server for server in run.control_plane if server.spec and server.spec.state == "running")
    return next((server for server in wanted if server.selected and server.hypervisor), None)


def schematic_of(spec: NodeSpec) -> Schematic:
    return Schematic.of(spec.settings["talos_extensions"])


def as_built(machine: Machine) -> NodeSpec:
    """The machine's spec, with what only a rebuild can change as it is."""
    if machine.spec is None:
        raise KilnError(f"{machine.name} is not in the inventory")
    built = machine.built
    return replace(machine.spec, hostname=built.hostname, nics=built.nics) if built else machine.spec


class Blueprint:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.pins = pins_of(run)
        self.wanted = Pins.choose(run.cluster.settings, self.pins.facts)
        self.factory = Factory(run.cluster.settings["talos_factory_url"])
        self.bundle = bundle.kept(run.secrets)
        found: dict[str, Talosctl] = run.memo.setdefault("talosctl", {})
        if self.pins.talos not in found:
            found[self.pins.talos] = Talosctl.find(run.cluster.settings, self.pins.talos)
        self.talosctl = found[self.pins.talos]
        self.generator = Generator(self.talosctl, run.scratch_dir, self.bundle, run.cluster.name, self.pins)

    @property
    def endpoint(self) -> str:
        """Where nodes first look for the Kubernetes API. Once they have joined, they know every server."""
        if given := endpoint_url(self.run.cluster):
            return given
        servers = [as_built(server) for server in self.run.control_plane if server.spec and not server.leaving]
        address = next((server.address for server in servers if server.address), None)
        if address is None:
            raise KilnError("no control-plane node has a static address; set vm_ip, cluster_vip or cluster_endpoint")
        return api_url(address)

    def config(self, spec: NodeSpec, running: Running | None = None) -> MachineConfig:
        """A running node keeps the versions that it has, so that only `upgrade` ever changes them."""
        has = running.active.kubernetes_versions if running else {}
        versions = {section: has.get(section, self.pins.kubernetes) for section in components(spec.role)}
        installer = self.factory.installer(
            self.schematic_id(spec, running), running.talos if running else self.pins.talos
        )
        own = kiln_patch(self.run.cluster, spec, installer=installer, versions=versions)
        return self.generator.machine_config(spec.role, self.endpoint, own, spec.settings["talos_patches"])

    def schematic_id(self, spec: NodeSpec, running: Running | None) -> str:
        """A node from the user's own image keeps that image's extensions, unless the inventory lists some."""
        schematic = schematic_of(spec)
        own_image = spec.image.name not in (DISK_IMAGE, INSTALLER_ISO)
        return running.schematic if running and own_image and not schematic.extensions else schematic.id
