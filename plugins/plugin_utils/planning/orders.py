"""Turns an intent into one order per VM."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...module_utils.errors import KilnError
from ..firstboot.seed import SSH_FIRST_BOOTS, meta_data, render_seed
from ..inventory.specs import NodeSpec, Role
from ..model.machine import Machine
from ..model.provenance import Provenance
from ..model.run import Run
from ..providers.backend import Intent, Order, Passage
from ..providers.registry import distributions
from .rebuilds import as_built, built_from


@dataclass(frozen=True)
class Move:
    target: str
    passage: Passage = field(default_factory=Passage)
    live: bool = False


class Moves(dict[str, Move]):
    """By machine: those that this run has announced."""


def order_for(run: Run, machine: Machine, intent: Intent) -> Order | None:
    """What `intent` asks of this machine's hypervisor, if anything."""
    found = machine.found
    if machine.ghost and not machine.leaving:
        is_quiet = found is None or (found.provenance.halted and not found.running)
        return _power_order(machine, Intent.STOP) if intent is Intent.CONVERGE and not is_quiet else None
    if machine.ghost and intent is not Intent.CONVERGE:
        return None
    if intent in (Intent.STOP, Intent.START):
        return _power_order(machine, intent)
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
    spec = replace(spec, autostart=spec.autostart and spec.state != "stopped")
    adopted = found.provenance.adopted if found else machine.other is not None
    move = run.part(Moves).get(machine.name) if intent in (Intent.STAGE_MOVE, Intent.MOVE) else None
    if intent in (Intent.STAGE_MOVE, Intent.MOVE) and move is None:
        raise KilnError(f"the intent {intent} needs the plan of the role rolling; run the playbook move")
    prefix = f"{machine.name}/"
    return Order(
        intent,
        machine.name,
        machine.vm_name,
        found,
        spec,
        Provenance(
            run.cluster.name, machine.name, machine.role, generation, built, run.record, adopted, machine.halted
        ),
        seed=lambda meta: _seed(run, machine, spec, {**meta_data(spec, run.secrets, generation), **meta}),
        prune_disks=frozenset(entry.removeprefix(prefix) for entry in run.cluster.prune if entry.startswith(prefix)),
        other=machine.other,
        target=move.target if move else "",
        live=bool(move and move.live),
    )


def _power_order(machine: Machine, intent: Intent) -> Order | None:
    if (found := machine.found) is None:
        return None
    provenance = replace(found.provenance, halted=intent is Intent.STOP)
    autostart = intent is Intent.START and (machine.spec is None or machine.spec.autostart)
    return Order(intent, machine.name, machine.vm_name, found, provenance=provenance, autostart=autostart)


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
