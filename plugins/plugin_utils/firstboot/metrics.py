"""Which NIC's routes win in a Linux guest."""

from __future__ import annotations

from collections.abc import Sequence

from ..inventory.specs import NicSpec

# What a router advertises has this metric under netplan, which cannot change it. So the first NIC's is lower, and the
# others' are higher.
_ADVERTISED = 1024
_FIRST = 100


def with_metrics(nics: Sequence[NicSpec]) -> list[tuple[NicSpec, int | None]]:
    """Each NIC with the metric of its routes, which is None where no route could compete with another."""
    routing = [nic for nic in nics if nic.all_routes or nic.is_dynamic(4) or nic.is_dynamic(6)]
    contested = len(routing) > 1 or any(route.metric for nic in nics for route in nic.routes)
    metrics = {nic.name: _ADVERTISED + index if index else _FIRST for index, nic in enumerate(routing) if contested}
    return [(nic, metrics.get(nic.name)) for nic in nics]
