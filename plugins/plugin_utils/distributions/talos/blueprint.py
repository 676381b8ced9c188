"""What each node of a run's cluster should be: its image and its machine config. Nothing here talks to a node."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils.errors import KilnError
from ...inventory.specs import NodeSpec, Role
from ...kubernetes.kubeconfig import api_url, endpoint_url
from ...model.machine import Machine
from ...model.run import Run
from . import bundle
from .effects import AT_UPGRADE, Effect, effect_of, reminder
from .factory import DISK_IMAGE, INSTALLER_ISO, Factory
from .generator import Generator
from .machine_config import MachineConfig
from .network import Json
from .node import Running
from .patch import components, kiln_patch
from .patches import Patches
from .precedence import give_way
from .schematic import EXTENSIONS, KERNEL_ARGS, PLAIN, SCHEMATIC, Schematic, id_in
from .talosctl import Talosctl
from .versions import Pins

FOUNDER, DISCOVERY_ID = "talos_founder", "talos_discovery_id"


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
    return spec.image.name == INSTALLER_ISO or spec.image.iso is not None


def boots_securely(spec: NodeSpec, running: Running | None) -> bool:
    """A template may bring Secure Boot without the inventory's knowing, and the ordinary installer would not boot."""
    return spec.secure_boot or bool(running and running.secure_boot)


def as_built(machine: Machine) -> NodeSpec:
    """The machine's spec, with what only a rebuild can change as it is."""
    if machine.spec is None:
        raise KilnError(f"{machine.name} is not in the inventory")
    if (built := machine.built) is None:
        return machine.spec
    return replace(machine.spec, hostname=built.hostname, nics=built.nics, secure_boot=built.secure_boot)


class Programs(dict[str, Talosctl]):
    """The talosctl that was found for each version."""


class Blueprint:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.pins = pins_of(run)
        self.wanted = Pins.choose(run.cluster.settings, self.pins.facts)
        self.factory = Factory(run.cluster.settings["talos_factory_url"])
        self.bundle = bundle.kept(run.secrets)
        found = run.part(Programs)
        if self.pins.talos not in found:
            found[self.pins.talos] = Talosctl.find(run.cluster.settings, self.pins.talos)
        self.talosctl = found[self.pins.talos]
        self.generator = Generator(self.talosctl, run.scratch_dir, self.bundle, run.cluster.name, self.pins)

    def endpoint(self, spec: NodeSpec, running: Running | None = None) -> str:
        """Where a node first looks for the Kubernetes API. Once it has joined, it knows every server."""
        run = self.run
        if given := endpoint_url(run.cluster):
            return given
        servers = [server for server in run.control_plane if server.spec and not server.leaving]
        if joins := run.record.founded and run.operation != "restore":
            # A server's own API starts only once it has joined, and so does that of any other new one.
            servers.sort(key=lambda s: (s.name == spec.name, s.fresh or not s.exists, not s.running))
        urls = [api_url(address) for server in servers if (address := as_built(server).address)]
        if not urls:
            raise KilnError("no control-plane node has a static address; set vm_ip, cluster_vip or cluster_endpoint")
        current = str(running.active.settings.get("cluster.controlPlane.endpoint")) if running else None
        return current if joins and current in urls else urls[0]

    def config(
        self, spec: NodeSpec, running: Running | None = None, disk: Json | None = None, booted: str | None = None
    ) -> MachineConfig:
        """A running node keeps the versions that it has, so that only `upgrade` ever changes them.

        `disk` selects the disk of a node that is about to install itself, and `booted` is the schematic of its ISO.
        """
        # Before the founding there is nothing to upgrade, so the inventory's Kubernetes version applies at once.
        has = running.active.kubernetes_versions if running and self.run.record.founded else {}
        versions = {section: has.get(section, self.pins.kubernetes) for section in components(spec.role)}
        settings = {
            "cluster.id": self.run.record.facts.get(DISCOVERY_ID),
            "machine.install.diskSelector": running.active.disk_selector if running else disk,
            "machine.install.image": self.factory.installer(
                self.schematic_id(spec, running, booted),
                running.talos if running else self.pins.talos,
                secure_boot=boots_securely(spec, running),
            ),
        }

        def generate(due: set[Effect]) -> MachineConfig:
            reminders = {"machine.nodeAnnotations": {reminder(effect): "true" for effect in due}}
            own = give_way(kiln_patch(self.run.cluster, spec, versions, settings | reminders), spec)
            endpoint = self.endpoint(spec, running)
            return self.generator.machine_config(spec.role, endpoint, own, spec.settings["talos_patches"])

        config = generate(set())
        due = self._due(spec, config, running)
        return generate(due) if due else config

    def schematic_id(self, spec: NodeSpec, running: Running | None, booted: str | None = None) -> str:
        """A node from the user's own image keeps that image's schematic, unless the inventory gives one."""
        own_image = spec.image.name not in (DISK_IMAGE, INSTALLER_ISO)
        kept = (running.schematic if running else booted) if own_image and not described_schematic(spec) else None
        return patched_schematic(spec) or kept or schematic_of(spec).id

    def _due(self, spec: NodeSpec, config: MachineConfig, running: Running | None) -> set[Effect]:
        """What `upgrade` will have to do once the node has this config."""
        if running is None:
            # A disk image was installed by its maker, who had not seen these.
            unseen = not installs(spec) and config.settings.get("machine.install.extraKernelArgs")
            return {Effect.INSTALL} if unseen and reads_kernel_args(spec, config) else set()
        deploys = spec.role is Role.CONTROL_PLANE and self.run.record.founded
        effects = {effect_of(path) for path in running.active.differences(config)}
        return running.active.due | effects.intersection(AT_UPGRADE if deploys else [Effect.INSTALL])
