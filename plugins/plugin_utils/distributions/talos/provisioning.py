"""What Talos's VMs are made from: secrets, validated configs, images and seeds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils.errors import KilnError
from ....module_utils.serialise import dump_yaml
from ...inventory.problems import Problems
from ...inventory.specs import Inventory, NodeSpec
from ...nodes.waiting import for_each
from ...run import Machine, Run
from . import bundle
from .blueprint import FOUNDER, Blueprint, as_built, founder_of, pins_of, schematic_of
from .factory import GUEST_AGENT, INSTALLER_ISO, Factory
from .generator import BadConfig
from .network import seed_network
from .patch import root_name_is_unsure
from .talosctl import Talosctl
from .versions import KUBERNETES, Pins, check_pair


def mint(inventory: Inventory) -> dict[str, Any]:
    settings = inventory.cluster.settings
    pins = Pins.choose(settings)
    return bundle.brought(settings) or bundle.generate(Talosctl.find(settings, pins.talos), pins.schema)


def prepare(run: Run, problems: Problems) -> None:
    blueprint = Blueprint(run)
    if bundle.brought(run.cluster.settings) not in (None, blueprint.bundle):
        advice = "a cluster cannot change its secrets; put the old ones back or remove the variable"
        problems.add(run.cluster.name, "talos_secrets", f"differs from what the cluster was made with, and {advice}")
    try:
        check_pair(blueprint.wanted.talos, blueprint.wanted.kubernetes)
    except KilnError as error:
        problems.add(run.cluster.name, KUBERNETES, str(error))
    run.remember(facts=blueprint.pins.facts)
    if not run.record.founded and (founder := founder_of(run)):
        run.remember(facts={FOUNDER: founder.name})

    machines = [machine for machine in run.members if machine.spec and machine.hypervisor and not machine.leaving]
    _, errors = for_each("the machine configs", machines, lambda machine: _validate(blueprint, machine, problems))
    for name, reason in errors.items():
        problems.add(name, "talos_patches", reason)
    if not problems.errors and not run.check_mode:
        new = [m for m in machines if m.selected and m.found is None]
        for schematic in {schematic_of(as_built(machine)) for machine in new if _uses_factory(as_built(machine))}:
            blueprint.factory.register(schematic)


def shape(run: Run, machine: Machine, spec: NodeSpec) -> NodeSpec:
    schematic = schematic_of(spec)
    # The extension waits for the agent's port, and a hypervisor that has the port waits for the extension.
    spec = replace(spec, guest_agent=GUEST_AGENT in schematic.extensions)
    if spec.image.name is None:
        return spec
    factory = Factory(run.cluster.settings["talos_factory_url"])
    image = factory.image(spec.image.name, schematic, pins_of(run).talos, machine.arch)
    return replace(spec, image=replace(image, checksum=spec.image.checksum))


def seed(run: Run, machine: Machine, spec: NodeSpec, meta: Mapping[str, str]) -> dict[str, str]:
    # Talos ignores #cloud-config and waits in maintenance mode. It also ignores meta-data without a network-config.
    installs = _installs(spec)
    return {
        "user-data": "#cloud-config\n" if installs else Blueprint(run).config(spec).text,
        "meta-data": dump_yaml({**meta, "hostname": spec.hostname}),
        "network-config": dump_yaml(seed_network(spec.nics if installs else ())),
    }


def _installs(spec: NodeSpec) -> bool:
    return spec.image.name == INSTALLER_ISO or spec.image.iso is not None


def _uses_factory(spec: NodeSpec) -> bool:
    return spec.image.name is not None or _installs(spec)


def _validate(blueprint: Blueprint, machine: Machine, problems: Problems) -> None:
    spec = as_built(machine)
    try:
        blueprint.config(spec)
    except BadConfig as error:
        problems.add(machine.name, error.source, error.reason)
    if (
        _installs(spec)
        and root_name_is_unsure(spec)
        and spec.root_disk.size in (disk.size for disk in spec.extra_disks)
    ):
        advice = "give them different sizes"
        problems.add(machine.name, "vm_extra_disks", f"the installer cannot tell one from the root disk; {advice}")
