"""Has the Image Factory build what nodes will ask it for, before any of them is made or drained."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...inventory.problems import Problems
from ...inventory.specs import ImageSpec, NodeSpec
from ...model.machine import Machine
from ...model.run import Run
from .blueprint import Blueprint, installs, pins_of, schematic_of
from .factory import DISK_IMAGE, Factory, await_build
from .node import Running
from .schematic import EXTENSIONS, SCHEMATIC


def factory_image(run: Run, spec: NodeSpec, arch: str) -> ImageSpec:
    factory, name = Factory(run.cluster.settings["talos_factory_url"]), spec.image.name or DISK_IMAGE
    return factory.image(name, schematic_of(spec), pins_of(run).talos, arch, secure_boot=spec.secure_boot)


def order_images(blueprint: Blueprint, machines: Sequence[Machine], problems: Problems) -> None:
    """For new root disks."""
    specs = [
        machine.spec for machine in machines if machine.spec and (machine.spec.image.name or installs(machine.spec))
    ]
    version = blueprint.pins.talos
    _register(blueprint.factory, specs, version, problems)
    if problems.errors:
        return
    images = [
        factory_image(blueprint.run, m.spec, m.arch)
        for m in machines
        if m.spec and m.spec.image.name and not m.spec.bare
    ]
    for url in {image.url or image.iso or "" for image in images}:
        await_build(url)
    _await_installers(blueprint, list(filter(installs, specs)), version, {})


def order_installers(blueprint: Blueprint, specs: Sequence[NodeSpec], nodes: Mapping[str, Running]) -> None:
    """For an upgrade. `nodes` has what some of them run."""
    problems = Problems()
    _register(blueprint.factory, specs, blueprint.wanted.talos, problems)
    problems.raise_any()
    _await_installers(blueprint, specs, blueprint.wanted.talos, nodes)


def _register(factory: Factory, specs: Sequence[NodeSpec], version: str, problems: Problems) -> None:
    complaints = {each: factory.unknown_extensions(each, version) for each in set(map(schematic_of, specs))}
    unknown = set(filter(factory.lacks, complaints))
    for spec in specs:
        schematic = schematic_of(spec)
        for complaint in complaints[schematic]:
            problems.add(spec.name, EXTENSIONS if spec.settings[EXTENSIONS] else SCHEMATIC, complaint)
        if schematic in unknown:
            advice = "give the schematic itself, or set talos_factory_url to the factory that has it"
            problems.add(spec.name, SCHEMATIC, f"the Image Factory has no schematic {schematic.id}; {advice}")
    if not problems.errors:
        for schematic in complaints:
            factory.register(schematic)


def _await_installers(
    blueprint: Blueprint, specs: Sequence[NodeSpec], version: str, nodes: Mapping[str, Running]
) -> None:
    def url(spec: NodeSpec) -> str:
        running = nodes.get(spec.name)
        schematic, platform = blueprint.schematic_id(spec, running), blueprint.platform(spec, running)
        return blueprint.factory.manifest_url(schematic, version, secure_boot=spec.secure_boot, platform=platform)

    for each in set(map(url, specs)):
        await_build(each)
