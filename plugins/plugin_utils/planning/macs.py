"""No VM gets a MAC that another has, whoever made that one."""

from __future__ import annotations

from collections.abc import Sequence

from ..inventory.problems import Problems
from ..inventory.specs import NicSpec, nic_variable
from ..model.run import Run
from ..model.survey import MacHolder
from ..providers.backend import Intent, Order
from ..providers.registry import backends


def check_macs(run: Run, orders: Sequence[Order], problems: Problems) -> None:
    going = {
        (order.found.hypervisor, order.found.id) for order in orders if order.found and order.intent is Intent.DELETE
    }
    for order in orders:
        home = run.machines[order.name].hypervisor
        if order.spec is None or home is None or order.spec.bare or order.target:
            continue
        for nic in order.spec.nics:
            holders = _holders(run, home, nic)
            if (vm := order.found or order.other) and any(
                (place, holder.id) == (home, vm.id) for place, holder in holders
            ):
                continue  # It has that MAC already, and a later clone of it must not stop the run.
            for place, holder in holders:
                if (place, holder.id) not in going:
                    message = f"the VM {holder.label} has {nic.mac}; choose another, or remove that VM"
                    problems.add(order.name, nic_variable(order.spec, nic, "mac"), message)


def _holders(run: Run, home: str, nic: NicSpec) -> list[tuple[str, MacHolder]]:
    """Those that the NIC could meet, with their hypervisors."""
    hypervisor = run.inventory.hypervisors[home]
    places = [home] if backends()[hypervisor.kind].is_private(nic, hypervisor) else list(run.surveys)
    return [(place, holder) for place in places for holder in run.surveys[place].macs.get(nic.mac or "", ())]
