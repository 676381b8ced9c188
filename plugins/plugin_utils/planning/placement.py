"""Chooses a hypervisor for each node that has none yet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ..inventory.specs import NodeSpec, Role


def place(
    nodes: Sequence[NodeSpec],
    homes: Mapping[str, str],
    free_memory: Mapping[str, int],
    running: Collection[str] = (),
) -> dict[str, str]:
    """A hypervisor by node name. Nodes in `homes` stay; `free_memory` lists the hypervisors that answered.

    A node that might be on a hypervisor that did not answer is left out.
    """
    placed = dict(homes)
    free = dict(free_memory)
    servers: Counter[str] = Counter()

    def settle(node: NodeSpec, hypervisor: str) -> None:
        placed[node.name] = hypervisor
        servers[hypervisor] += node.role is Role.CONTROL_PLANE
        if node.name not in running and hypervisor in free:
            free[hypervisor] -= node.memory

    for node in nodes:
        if node.name in homes:
            settle(node, homes[node.name])
    new = [node for node in nodes if node.name not in homes and node.hypervisors and set(node.hypervisors) <= set(free)]
    # Those with the least choice go first, so that the others can make room for them.
    for node in sorted(new, key=lambda node: (len(node.hypervisors) > 1, node.role is not Role.CONTROL_PLANE)):
        spread = node.role is Role.CONTROL_PLANE
        settle(node, min(node.hypervisors, key=lambda name: (servers[name] if spread else 0, -free[name])))
    return placed
