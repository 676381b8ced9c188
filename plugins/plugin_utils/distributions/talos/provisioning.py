"""What Talos's VMs are made from: secrets, validated configs, images and seeds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils.errors import KilnError
from ....module_utils.serialise import dump_yaml
from ...inventory.problems import Problems
from ...inventory.specs import Inventory, NodeSpec
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.waiting import for_each
from . import bundle
from .bare_memory import BareMemory
from .blueprint import FOUNDER, Blueprint, as_built, described_schematic, founder_of, installs, schematic_of
from .factory import DISK_IMAGE, GUEST_AGENT, INSTALLER_ISO
from .footing import Footing
from .images import factory_image, order_images
from .installation import expect_installs, has_lookalike_disk
from .machine_config import MachineConfig
from .network import seed_network
from .patches import BadConfig
from .review import review
from .talosctl import Talosctl
from .twins import keep_apart
from .versions import KUBERNETES, OLDEST_ENROLLING_DISK, Pins, check_pair, minor


def mint(inventory: Inventory) -> dict[str, Any]:
    settings = inventory.cluster.settings
    pins = Pins.choose(settings)
    return bundle.brought(settings) or bundle.generate(Talosctl.find(settings, pins.talos), pins.schema)


def prepare(run: Run, problems: Problems) -> None:
    blueprint = Blueprint(run)
    if bundle.brought(run.cluster.settings) not in (None, *bundle.every(run.secrets)):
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
    new = [m for m in machines if m.selected and m.found is None]
    if run.operation == "replace":
        new = [machine for machine in machines if machine.name in run.selection]
    for machine in run.members:
        if machine.spec and machine.spec.bare and machine.leaving and not machine.found:
            BareMemory(run, machine.name).forget()
    for machine in new:
        _check_new(blueprint, machine, problems)
    expect_installs(run, new)
    if not problems.errors:
        keep_apart(blueprint, problems)
    if not problems.errors and not run.check_mode:
        order_images(blueprint, new, problems)


def shape(run: Run, machine: Machine, spec: NodeSpec) -> NodeSpec:
    # The extension waits for the agent's port, and a hypervisor that has the port waits for the extension.
    schematic = schematic_of(spec)
    is_unseen = spec.image.iso and not described_schematic(spec)  # The node installs whatever that ISO holds.
    is_adopted = machine.built and machine.built.adopted and run.operation != "replace"
    if schematic.text and not (is_unseen or is_adopted):  # Of that, and of a mere id, only vm_guest_agent can tell.
        spec = replace(spec, guest_agent=GUEST_AGENT in schematic.extensions)
    if spec.secure_boot:  # No vendor's key signs Talos, which enrols its own where the firmware has none.
        spec = replace(spec, vendor_keys=False)
    if spec.image.name is None:
        return spec
    return replace(spec, image=replace(factory_image(run, spec, machine.arch), checksum=spec.image.checksum))


def seed(run: Run, machine: Machine, spec: NodeSpec, meta: Mapping[str, str]) -> dict[str, str]:
    # Talos ignores #cloud-config and waits in maintenance mode. It also ignores meta-data without a network-config.
    return {
        "user-data": "#cloud-config\n" if installs(spec) else Blueprint(run).config(spec).text,
        "meta-data": dump_yaml({**meta, "hostname": spec.hostname}),
        "network-config": dump_yaml(seed_network(spec.nics if installs(spec) else ())),
    }


def render(run: Run, spec: NodeSpec, problems: Problems) -> dict[str, str]:
    config, schematic = validated(Blueprint(run), spec, problems), schematic_of(spec)
    files = {
        "talos-config.yaml": config and config.text,
        "talos-schematic.yaml": schematic.text,
        "network-config": installs(spec) and not spec.bare and dump_yaml(seed_network(spec.nics)),
    }
    return {name: text for name, text in files.items() if isinstance(text, str)}


def validated(
    blueprint: Blueprint, spec: NodeSpec, problems: Problems, footing: Footing | None = None
) -> MachineConfig | None:
    try:
        config = blueprint.config(spec, footing=footing)
    except BadConfig as error:
        problems.add(spec.name, error.source, error.reason)
        return None
    review(spec, config, blueprint.bundle, problems, has_footing=footing is not None)
    return config


def _validate(blueprint: Blueprint, machine: Machine, problems: Problems) -> None:
    rebuilt = blueprint.run.operation == "replace" and machine.name in blueprint.run.selection
    if machine.spec and rebuilt:
        old = blueprint.heritage.footings.get(machine.vm_name) if blueprint.is_adopted(machine) else None
        if old and old.losses:
            fate = f"the rebuilt node will lack {', '.join(old.losses)}, which it was adopted with"
            problems.warn(machine.name, "talos_patches", f"{fate}; say them in its variables or patches")
        validated(blueprint, machine.spec, problems)
    else:
        validated(blueprint, as_built(machine), problems, blueprint.footing(machine))


def _check_new(blueprint: Blueprint, machine: Machine, problems: Problems) -> None:
    spec = machine.spec
    if spec is None or spec.bare:
        return
    if spec.secure_boot and spec.image.name == DISK_IMAGE and minor(blueprint.pins.talos) < OLDEST_ENROLLING_DISK:
        problems.add(
            machine.name,
            "vm_secure_boot",
            f"the disk image of Talos {blueprint.pins.talos} enrols no keys, so it would boot without Secure Boot; "
            f"set vm_image: {INSTALLER_ISO}",
        )
    if installs(spec) and has_lookalike_disk(spec):
        advice = "give them different sizes"
        problems.add(machine.name, "vm_extra_disks", f"the installer cannot tell one from the root disk; {advice}")
