"""From the surveys to a plan for each hypervisor. Nothing here talks to one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils.changes import Change, Kind, creation, deletion
from ...module_utils.errors import KilnError
from ..inventory.problems import Problems, name_some
from ..model.machine import Machine
from ..model.provenance import Provenance
from ..model.run import Run
from ..model.stages import Stage
from ..providers.backend import Batches, Intent, Order, Plan, Request
from ..providers.registry import backends, distributions
from .bare import Chores, plan_bare
from .guards import check_distribution, check_orders, check_refusals, check_roster, check_rotation
from .identity import (
    mint_secrets,
    note_seed,
    owner_of,
    refuse_if_secrets_are_lost,
    refuse_stale_secrets,
    refuse_wrong_seed,
    start_with_newest,
)
from .macs import check_macs
from .narrowing import check_members_exist, narrow
from .orders import must_leave_first, order_for, resident
from .preview import add_to_preview, describe_new_vms, home_of
from .roster import adopt_record, locate, take_roster

_STAGING = (Intent.STAGE, Intent.STAGE_MOVE)


@dataclass(frozen=True)
class Aftermath:
    """What a machine will be like once its hypervisor has done its work."""

    name: str
    intent: Intent
    provenance: Provenance | None
    running: bool
    target: str = ""


@dataclass
class ClusterPlan:
    batches: dict[str, Batches] = field(default_factory=dict)  # By hypervisor.
    changes: dict[str, list[Change]] = field(default_factory=dict)  # By machine or hypervisor.
    effects: list[Aftermath] = field(default_factory=list)
    orders: Sequence[Order] = ()
    chores: Chores = field(default_factory=dict)  # For the machines that are no VMs.
    differences: dict[str, list[Change]] = field(default_factory=dict)  # From the inventory, of what is adopted.

    @property
    def has_work(self) -> bool:
        return bool(self.batches or self.chores)


def inspect_machines(run: Run) -> None:
    """Give each machine the changes that it awaits, refusing none."""
    _recognise(run)
    take_roster(run, Problems())
    _plan(run, Intent.CONVERGE, [machine for machine in run.machines.values() if machine.selected], Problems())


def plan_machines(run: Run, intent: Intent, names: Collection[str], problems: Problems) -> ClusterPlan:
    """Plan for the named machines, or else the selected ones. Raises KilnError with every problem that it finds."""
    if not names and intent not in (Intent.CONVERGE, Intent.RECORD, Intent.ADOPT):
        raise KilnError(f"the intent {intent} needs machines_names")
    _recognise(run)
    if intent is Intent.CONVERGE:
        run.known_secrets = mint_secrets(run)
    if intent in (Intent.CONVERGE, Intent.ADOPT):
        note_seed(run)
    take_roster(run, problems)
    check_roster(run, problems)
    if intent is Intent.CONVERGE:
        check_members_exist(run, problems)
    problems.raise_any()
    if not run.prepared:
        distributions()[run.cluster.distribution].prepare(run, problems)
        problems.raise_any()
        run.prepared = True
    chosen = [m for m in run.machines.values() if (m.name in names if names else m.selected or intent is Intent.RECORD)]
    for machine in chosen:
        if names and machine.hypervisor is None and not machine.leaving:
            problems.add(machine.name, "vm_hypervisor", "its hypervisor did not answer; run again when it does")
    if intent is Intent.STAGE:
        # What would stop the rebuild must show now, before the node is drained and leaves the cluster.
        _plan(deepcopy(run), Intent.REBUILD, chosen, problems)
        problems.raise_any()
    removal = ClusterPlan()
    if intent is Intent.CONVERGE and (leaving := [m for m in chosen if m.leaving and must_leave_first(run, m)]):
        # Likewise what would stop a member's VM from being deleted.
        removal = _plan(deepcopy(run), Intent.DELETE, leaving, problems)
    plan = _plan(run, intent, chosen, problems)
    problems.raise_any()
    describe_new_vms(run, plan.orders, plan.changes)
    if run.check_mode:
        # A member's VM is deleted in its turn, which a preview never takes.
        plan.changes |= {o.name: removal.changes[o.name] for o in removal.orders if o.name in removal.changes}
        add_to_preview(run, [*plan.orders, *removal.orders], plan.changes)
    return plan


def plan_destroy(run: Run, problems: Problems) -> ClusterPlan:
    plan = _plan_whole(run, Intent.DELETE, problems)
    run.gone = not plan.has_work and not run.unobserved
    return plan


def plan_release(run: Run, problems: Problems) -> ClusterPlan:
    return _plan_whole(run, Intent.RELEASE, problems)


def _plan_whole(run: Run, intent: Intent, problems: Problems) -> ClusterPlan:
    """For all that bears the cluster's mark, in the inventory or not."""
    owner = owner_of(run)
    if owner is None:
        refuse_if_secrets_are_lost(run)
        return ClusterPlan()
    adopt_record(run, owner)
    ours = [vm for survey in run.surveys.values() for vm in survey.vms if vm.owner == owner]
    orders = [Order(intent, vm.provenance.host, vm.name, vm) for vm in ours]
    plan = _ask_backends(run, owner, orders, problems, whole=intent)
    plan.effects.clear()
    check_refusals(plan.changes, problems)
    problems.raise_any()
    if intent is Intent.RELEASE:
        plan.changes |= {order.name: [deletion("mark", run.cluster.name)] for order in orders}
    if run.check_mode:
        add_to_preview(run, orders, plan.changes)
    return plan


def verify_destroy(run: Run) -> None:
    """What a second destroy would still find to do is a failure of the first."""
    plan = plan_destroy(run, Problems())
    for hypervisor in plan.batches:
        vms = sorted(vm.name for vm in run.surveys[hypervisor].vms if vm.owner == owner_of(run))
        left = name_some(vms) if vms else "disks, images or networks"
        run.failures.append(f"{hypervisor} still holds {left} of the cluster, so its secrets are kept")
    run.failures += [f"{name} still bears the cluster's mark, so its secrets are kept" for name in plan.chores]


def take_effect(run: Run, effects: Sequence[Aftermath], failed: Collection[str]) -> None:
    """Bring the machines up to date with what their hypervisors did."""
    for effect in effects:
        machine = run.machines[effect.name]
        if {effect.target or machine.hypervisor, machine.name} & set(failed) or effect.intent in _STAGING:
            continue
        if not machine.ghost:
            run.records.wrote(machine.vm_name, effect.provenance.record if effect.provenance else None)
        if effect.target:
            machine.hypervisor = effect.target
            machine.changes = [change for change in machine.changes if change.kind is not Kind.MOVE]
        if effect.intent in (Intent.STOP, Intent.START):
            machine.halted = effect.intent is Intent.STOP
        rebuilt = effect.intent is Intent.REBUILD or (effect.intent is Intent.CONVERGE and not machine.exists)
        if rebuilt or effect.intent in (Intent.RESTART, Intent.DELETE, Intent.START):
            machine.reached, machine.error, machine.console, machine.address = False, "", None, None
        if effect.intent is Intent.DELETE:
            machine.found, machine.changes = None, []
        machine.fresh |= rebuilt
        machine.running = effect.running
        machine.exists = effect.provenance is not None
        machine.built = effect.provenance.built if effect.provenance and not machine.ghost else machine.built
        locate(run, machine)


def _recognise(run: Run) -> None:
    refuse_if_secrets_are_lost(run)
    refuse_wrong_seed(run)
    adopt_record(run, owner_of(run))
    refuse_stale_secrets(run)
    start_with_newest(run)
    check_distribution(run)
    check_rotation(run)


def _plan(run: Run, intent: Intent, machines: Sequence[Machine], problems: Problems) -> ClusterPlan:
    orders = [order for machine in machines if machine.hypervisor and (order := order_for(run, machine, intent))]
    plan = _ask_backends(run, run.secrets.id, orders, problems, shared=intent is Intent.CONVERGE)
    for order in orders:
        if order.intent in (Intent.CONVERGE, Intent.RESTART, Intent.REBUILD):
            _merge_changes(run.machines[order.name], order, plan)
    check_orders(run, orders, plan.changes, problems)
    check_macs(run, orders, problems)
    for name in (order.name for order in orders if order.intent is Intent.ADOPT):
        plan.differences[name] = [*plan.changes.get(name, ()), *run.machines[name].changes]
        plan.changes[name] = [creation("mark", run.cluster.name)]
    return plan


def _ask_backends(
    run: Run,
    owner: str,
    orders: Sequence[Order],
    problems: Problems,
    *,
    shared: bool = False,
    whole: Intent | None = None,
) -> ClusterPlan:
    """`whole` is the intent for all that bears the mark, also what the VMs share."""
    result = ClusterPlan(orders=orders)
    ledger: dict[str, Any] = {}
    for name in run.surveys:
        own = [order for order in orders if home_of(run, order) == name]
        if (hypervisor := run.inventory.hypervisors.get(name)) is None:
            changes, result.chores = plan_bare(run, owner, own if Stage.VMS in run.stages or not shared else ())
            result.changes |= changes
            continue
        if not own and not whole and (run.limited or not shared):
            continue
        request = replace(request_for(run, owner, name, own), shared=shared, ledger=ledger)
        request = replace(request, destroy=whole is Intent.DELETE, release=whole is Intent.RELEASE)
        plan = backends()[hypervisor.kind].plan(request, problems)
        # Any other intent is part of a stage that was selected.
        _add(run, result, name, narrow(run, name, plan, problems) if shared else plan)
    result.effects = [Aftermath(o.name, o.intent, o.provenance, _runs_after(o), o.target) for o in orders]
    if shared and Stage.VMS not in run.stages:
        result.effects.clear()
    return result


def request_for(run: Run, owner: str, hypervisor: str, orders: Sequence[Order]) -> Request:
    arriving = {order.name for order in orders if order.target}
    machines = (m for m in run.machines.values() if m.hypervisor == hypervisor or m.name in arriving)
    residents = [spec for machine in machines if (spec := resident(machine))]
    refresh = run.cluster.settings["cluster_refresh_images"] and any(o.intent is Intent.STAGE for o in orders)
    host = run.inventory.hypervisors[hypervisor]
    return Request(run.inventory, owner, host, run.surveys, orders, residents, refresh=refresh)


def _add(run: Run, result: ClusterPlan, hypervisor: str, plan: Plan) -> None:
    if plan.batches:
        result.batches[hypervisor] = plan.batches
    shared = [change for changes in plan.shared.values() for change in changes]
    result.changes |= {name: changes for name, changes in {hypervisor: shared, **plan.changes}.items() if changes}
    waiting = [change for change in shared if change.kind is Kind.RESTART]
    run.notes += [note for note in (*plan.notes, *(f"{hypervisor}: {c}" for c in waiting)) if note not in run.notes]


def _runs_after(order: Order) -> bool:
    if order.other:
        return order.other.running
    if order.intent is Intent.START:
        return True
    if order.intent in (Intent.RECORD, *_STAGING):
        return bool(order.found and order.found.running)
    return bool(order.spec and order.spec.state == "running")


def _merge_changes(machine: Machine, order: Order, plan: ClusterPlan) -> None:
    """Give the machine the back end's changes beside the core's own, and the plan both."""
    own = [] if order.intent is Intent.REBUILD else [*machine.pending(Kind.REBUILD), *machine.pending(Kind.REFUSED)]
    own += [change for change in machine.pending(Kind.MOVE) if change.field.startswith("vm_")]
    theirs = plan.changes.get(machine.name, [])
    machine.changes = own + [each for each in theirs if order.intent is Intent.CONVERGE or each.kind is Kind.MOVE]
    if own and order.intent is Intent.CONVERGE:
        plan.changes[machine.name] = theirs + own
