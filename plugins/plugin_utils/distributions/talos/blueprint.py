"""What each node of a run's cluster should be: its image and its machine config. Nothing here talks to a node."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ....module_utils.errors import KilnError
from ...inventory.specs import NodeSpec, Role
from ...kubernetes.kubeconfig import api_url, endpoint_url
from ...model.machine import Machine
from ...model.run import Run
from ...planning import rebuilds
from . import bundle
from .effects import AT_UPGRADE, Effect, effect_of, reminder
from .factory import DISK_IMAGE, INSTALLER_ISO, METAL, NOCLOUD, Factory
from .footing import Footing
from .generator import Generator
from .hardware import BareMachines, FirstMarks, Hardware
from .heritage import Heritage
from .machine_config import MARK, MachineConfig
from .network import Json
from .node import Running
from .own_ways import adopted_patches, bare_patch
from .patch import components, kiln_patch, user_volumes
from .patches import Patches
from .precedence import give_way
from .schematic import EXTENSIONS, KERNEL_ARGS, PLAIN, SCHEMATIC, Schematic, id_in
from .talosctl import Talosctl
from .versions import Pins
from .withheld import filled_in

FOUNDER, DISCOVERY_ID = "talos_founder", "talos_discovery_id"


def pins_of(run: Run) -> Pins:
    """A cluster's versions follow the inventory until it is founded. After that only `upgrade` moves them."""
    recorded, asked = run.record.facts, run.cluster.settings
    return Pins.choose(recorded, asked) if run.record.founded or run.restores else Pins.choose(asked, recorded)


def founder_of(run: Run) -> Machine | None:
    """The server to bootstrap. The marks name it beforehand, so the run after a killed one cannot pick another."""
    named = run.machines.get(run.record.facts.get(FOUNDER, ""))
    if named and named.exists:
        return named
    wanted = (server for server in run.control_plane if server.spec and server.spec.state == "running")
    return next((server for server in wanted if server.selected and server.hypervisor), None)


def schematic_of(spec: NodeSpec) -> Schematic:
    """The one that the variables describe, or else one that the user has named in passing."""
    described, named = described_schematic(spec), patched_schematic(spec) or image_schematic(spec)
    return described or (Schematic.of(whole={"id": named}) if named else PLAIN)


def described_schematic(spec: NodeSpec) -> Schematic | None:
    given = [spec.settings[name] for name in (EXTENSIONS, KERNEL_ARGS, SCHEMATIC)]
    return Schematic.of(*given) if any(given) else None


def patched_schematic(spec: NodeSpec) -> str | None:
    return id_in(str(Patches.of(spec).last("machine.install.image")))


def image_schematic(spec: NodeSpec) -> str | None:
    return id_in(spec.image.url or spec.image.iso)


def reads_kernel_args(spec: NodeSpec, config: MachineConfig) -> bool:
    """Whether `machine.install.extraKernelArgs` counts: only GRUB can do without the UKI's own command line."""
    return spec.firmware == "bios" and not config.settings.get("machine.install.grubUseUKICmdline")


def installs(spec: NodeSpec) -> bool:
    """Whether the node boots an ISO, and waits for its config in maintenance mode."""
    return spec.bare or spec.image.name == INSTALLER_ISO or spec.image.iso is not None


def boots_securely(spec: NodeSpec, running: Running | None) -> bool:
    """A template may bring Secure Boot without the inventory's knowing, and the ordinary installer would not boot."""
    return spec.secure_boot or bool(running and running.secure_boot)


def as_built(machine: Machine) -> NodeSpec:
    """The machine's spec, with what only a rebuild can change as it is."""
    if machine.spec is None:
        raise KilnError(f"{machine.name} is not in the inventory")
    if (built := machine.built) is None:
        return machine.spec
    nics = (
        rebuilds.as_built(machine.spec, built).nics if rebuilds.is_reconfigurable(built, machine.spec) else built.nics
    )
    return replace(machine.spec, hostname=built.hostname, nics=nics, secure_boot=built.secure_boot)


class Programs(dict[str, Talosctl]):
    """The talosctl that was found for each version."""


class Blueprint:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.pins = pins_of(run)
        self.wanted = Pins.choose(run.cluster.settings, self.pins.facts)
        self.factory = Factory(run.cluster.settings["talos_factory_url"])
        self.bundles = bundle.accepted(run.secrets)
        self.bundle = self.bundles[0]
        found = run.part(Programs)
        if self.pins.talos not in found:
            found[self.pins.talos] = Talosctl.find(run.cluster.settings, self.pins.talos)
        self.talosctl = found[self.pins.talos]
        self.heritage = Heritage.of(run.secrets)
        name = self.heritage.name or run.cluster.name
        self.generator = Generator(self.talosctl, run.scratch_dir, self.bundle, name, self.pins)

    def endpoint(self, spec: NodeSpec, running: Running | None = None) -> str:
        """Where a node first looks for the Kubernetes API. Once it has joined, it knows every server."""
        run = self.run
        if given := endpoint_url(run.cluster):
            return given
        servers = [server for server in run.control_plane if server.spec and not server.leaving]
        if joins := run.record.founded and not run.restores:
            # A server's own API starts only once it has joined, and so does that of any other new one.
            servers.sort(key=lambda s: (s.name == spec.name, s.fresh or not s.exists, not s.running))
        urls = [api_url(address) for server in servers if (address := as_built(server).address)]
        if not urls:
            raise KilnError("no control-plane node has a static address; set vm_ip, cluster_vip or cluster_endpoint")
        current = str(running.active.settings.get("cluster.controlPlane.endpoint")) if running else None
        return current if joins and current in urls else urls[0]

    def is_adopted(self, machine: Machine) -> bool:
        """Whether someone else installed the Talos that it has."""
        hardware = self.run.part(BareMachines).get(machine.name)
        return hardware.is_adopted if hardware else bool(machine.built and machine.built.adopted)

    def footing(self, machine: Machine) -> Footing | None:
        return self.heritage.footing_of(machine) if self.is_adopted(machine) else None

    def normalised(self, running: Running) -> Running:
        active = self.generator.normalised(running.active)
        is_staged = running.stored.text != running.active.text
        return replace(
            running, active=active, stored=self.generator.normalised(running.stored) if is_staged else active
        )

    def current(self, machine: Machine, running: Running | None = None) -> MachineConfig:
        """The config for the guest that the machine has, rather than for one that `replace` would build."""
        return self.config(as_built(machine), running, footing=self.footing(machine))

    def config(
        self,
        spec: NodeSpec,
        running: Running | None = None,
        disk: Json | None = None,
        booted: str | None = None,
        footing: Footing | None = None,
    ) -> MachineConfig:
        """A running node keeps the versions that it has, so that only `upgrade` ever changes them.

        `disk` selects the disk of a node that is about to install itself, and `booted` is the schematic of its ISO.
        """
        # Before the founding there is nothing to upgrade, so the inventory's Kubernetes version applies at once.
        has = running.active.kubernetes_versions if running and self.run.record.founded else {}
        versions = {section: has.get(section, self.pins.kubernetes) for section in components(spec.role)}
        endpoint, is_server = self.endpoint(spec, running), spec.role is Role.CONTROL_PLANE
        settings: dict[str, Any] = {
            "cluster.id": self.run.record.facts.get(DISCOVERY_ID),
            "cluster.apiServer.extraArgs": is_server and self.heritage.token_arguments(endpoint),
            "machine.install.diskSelector": running.active.disk_selector if running else disk,
            "machine.install.image": self.installer(spec, running, booted=booted),
            **bundle.acceptance(self.bundles[1:]),
        }
        mark = (running and running.active.mark) or self.run.part(FirstMarks).get(spec.name)
        values = None if self.run.operation == "render" else self.heritage.values
        patches = [filled_in(patch, values) for patch in spec.settings["talos_patches"]]

        def generate(due: set[Effect]) -> MachineConfig:
            notes = {reminder(effect): "true" for effect in due} | ({MARK: mark} if mark else {})
            more = settings | {"machine.nodeAnnotations": notes}
            if footing:
                own = adopted_patches(self.run.cluster, spec, versions, more, footing, running)
            elif spec.bare:
                own = [bare_patch(self.run.cluster, spec, versions, more, self._hardware(spec), running)]
            else:
                own = [give_way(kiln_patch(self.run.cluster, spec, versions, more), spec)]
            own += filter(None, [user_volumes(spec)])
            return self.generator.machine_config(spec.role, endpoint, own, patches)

        config = generate(set())
        due = self._due(spec, config, running)
        return generate(due) if due else config

    def installer(
        self, spec: NodeSpec, running: Running | None, version: str | None = None, booted: str | None = None
    ) -> str:
        """Of the version that the node has, unless another is given."""
        hardware = self._hardware(spec)
        return self.factory.installer(
            self.schematic_id(spec, running, booted),
            version or (running.talos if running else self.pins.talos),
            secure_boot=boots_securely(spec, running) or bool(hardware and hardware.secure_boot),
            platform=self.platform(spec, running),
        )

    def platform(self, spec: NodeSpec, running: Running | None = None) -> str:
        """An installer for another platform would change where the node looks for its network settings."""
        if running and self._was_installed_by_others(spec):
            return running.platform
        return METAL if spec.bare else NOCLOUD

    def schematic_id(self, spec: NodeSpec, running: Running | None, booted: str | None = None) -> str:
        """A node from the user's own image keeps that image's schematic, unless the inventory gives one."""
        hardware = self._hardware(spec)
        own_image = self._was_installed_by_others(spec) or spec.image.name not in (DISK_IMAGE, INSTALLER_ISO)
        has = running.schematic if running else hardware.schematic if hardware else booted
        kept = has if own_image and not described_schematic(spec) else None
        return patched_schematic(spec) or kept or schematic_of(spec).id

    def _was_installed_by_others(self, spec: NodeSpec) -> bool:
        machine = self.run.machines.get(spec.name)
        return spec.bare or bool(machine and self.is_adopted(machine))

    def _hardware(self, spec: NodeSpec) -> Hardware | None:
        return self.run.part(BareMachines).get(spec.name)

    def _due(self, spec: NodeSpec, config: MachineConfig, running: Running | None) -> set[Effect]:
        """What `upgrade` will have to do once the node has this config."""
        if running is None:
            # A disk image was installed by its maker, who had not seen these.
            unseen = not installs(spec) and config.settings.get("machine.install.extraKernelArgs")
            return {Effect.INSTALL} if unseen and reads_kernel_args(spec, config) else set()
        deploys = spec.role is Role.CONTROL_PLANE and self.run.record.founded
        effects = {effect_of(path) for path in running.active.differences(config)}
        return running.active.due | effects.intersection(AT_UPGRADE if deploys else [Effect.INSTALL])
