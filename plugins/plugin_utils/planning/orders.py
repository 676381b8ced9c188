"""Turns an intent into one order per VM."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..firstboot.seed import SSH_FIRST_BOOTS, meta_data, render_seed
from ..inventory.specs import NodeSpec, Role
from ..model.machine import Machine
from ..model.provenance import Provenance
from ..model.run import Run
from ..providers.backend import Intent, Order
from ..providers.registry import distributions
from .rebuilds import as_built, built_from


def order_for(run: Run, machine: Machine, intent: Intent) -> Order | None:
    """What `intent` asks of this machine's hypervisor, if anything."""
    found = machine.found
    if intent is Intent.ADOPT and not is_newcomer(machine):
        intent = Intent.RECORD
    if intent is Intent.RECORD:
        provenance = replace(found.provenance, record=run.record) if found else None
        return Order(intent, machine.name, machine.vm_name, found, provenance=provenance) if found else None
    if intent is Intent.DELETE or (
        machine.leaving and intent is Intent.CONVERGE and not must_leave_first(run, machine)
    ):
        return Order(Intent.DELETE, machine.name, machine.vm_name, found)
    if machine.spec is None or machine.built is None or machine.hypervisor is None or machine.leaving:
        return None
    if found is None:
        generation = run.surveys[machine.hypervisor].remnants.get(machine.vm_name, 0)
        intent = Intent.CONVERGE if intent is Intent.REBUILD else intent
        if intent not in (Intent.CONVERGE, Intent.ADOPT):
            return None
    else:
        generation = found.provenance.generation + (intent in (Intent.STAGE, Intent.REBUILD))
    built = built_from(machine.spec, run.secrets) if intent in (Intent.STAGE, Intent.REBUILD) else machine.built
    spec = _shaped(run, machine, as_built(machine.spec, built))
    adopted = found.provenance.adopted if found else machine.other is not None
    prefix = f"{machine.name}/"
    return Order(
        intent,
        machine.name,
        machine.vm_name,
        found,
        spec,
        Provenance(run.cluster.name, machine.name, machine.role, generation, built, run.record, adopted),
        seed=lambda meta: _seed(run, machine, spec, {**meta_data(spec, run.secrets, generation), **meta}),
        prune_disks=frozenset(entry.removeprefix(prefix) for entry in run.cluster.prune if entry.startswith(prefix)),
        other=machine.other,
    )


def is_newcomer(machine: Machine) -> bool:
    """Whether `adopt` has found it, and it bears no mark yet."""
    return machine.exists and machine.found is None


def must_leave_first(run: Run, machine: Machine) -> bool:
    """Whether deleting the VM as it is could leave a dead member in etcd, or pods without a drain."""
    return machine.found is not None and machine.role is not Role.VM and run.record.founded


def resident(machine: Machine) -> NodeSpec | None:
    """The machine as its network knows it, if it is to stay."""
    if machine.spec and machine.built and not machine.leaving:
        return as_built(machine.spec, machine.built)
    return None


def _shaped(run: Run, machine: Machine, spec: NodeSpec) -> NodeSpec:
    if machine.role is Role.VM or machine.bare:
        return spec
    return distributions()[run.cluster.distribution].shape(run, machine, spec)


def _seed(run: Run, machine: Machine, spec: NodeSpec, meta: Mapping[str, str]) -> dict[str, str]:
    if spec.first_boot == "none":
        return {}
    if spec.first_boot in SSH_FIRST_BOOTS:
        return render_seed(spec, run.secrets, meta)
    return distributions()[run.cluster.distribution].seed(run, machine, spec, meta)
