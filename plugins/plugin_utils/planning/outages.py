"""Hypervisors that do not answer: which nodes may be on them, and which of them are gone for good."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...module_utils.errors import KilnError
from ..inventory.problems import suggest
from ..inventory.specs import NodeSpec
from ..model.record import ABANDONED, EPOCH
from ..model.run import Run
from ..nodes.access import last_known_hypervisors
from .copies import ghosts

_MAY_ABANDON = ("abandon", "restore", "destroy")


def write_off(run: Run, owner: str | None) -> None:
    """Record the hypervisors that `cluster_abandon` gives up, and stop waiting for all that were."""
    for name in (name for name in run.cluster.settings["cluster_abandon"] if name not in run.record.abandoned):
        if name in run.surveys:
            raise KilnError(
                f"all: cluster_abandon: {name} answers; to empty it, run move with -e cluster_evacuate={name}"
            )
        if name not in run.unobserved or name in run.inventory.nodes:
            raise KilnError(f"all: cluster_abandon: {name} is no silent hypervisor; {suggest(name, run.unobserved)}")
        if run.operation not in _MAY_ABANDON:
            raise KilnError(
                f"all: cluster_abandon: takes effect through the playbook abandon; run that for {name} first"
            )
        epoch = str(run.record.epoch + 1)
        run.remember(facts={EPOCH: epoch, ABANDONED + name: epoch})
    haunted = {vm.place for vm in ghosts(run, owner)}
    for name in run.record.abandoned:
        run.unobserved.pop(name, None)
        if name in run.surveys and name not in haunted:
            run.remember(facts={ABANDONED + name: None})


def destinations(run: Run, node: NodeSpec) -> tuple[str, ...]:
    """Where the node belongs. If all of its own hypervisors are closed, any other of their kind will do."""
    closed, hypervisors = {*run.cluster.settings["cluster_evacuate"], *run.record.abandoned}, run.inventory.hypervisors
    kinds = {hypervisors[name].kind for name in node.hypervisors}
    others = (name for name in hypervisors if hypervisors[name].kind in kinds and name not in closed)
    return tuple(name for name in node.hypervisors if name not in closed) or tuple(others)


class Suspicion:
    """Of the nodes that no survey found. A hypervisor may list a silent peer's VMs, but only by their ids."""

    def __init__(self, run: Run, found: Collection[str]) -> None:
        self._run = run
        self._hidden = {
            place: set(ids)
            for survey in run.surveys.values()
            for place, ids in survey.hidden.items()
            if place not in run.record.abandoned
        }
        missing = {name: node for name, node in run.inventory.nodes.items() if name not in found}
        seen = {name: home for name, home in last_known_hypervisors(run).items() if name not in found}
        pinned = {
            name: place
            for name, node in missing.items()
            for place, ids in self._hidden.items()
            if str(node.vm_id) in ids
        }
        self.homes: Mapping[str, str] = {
            name: home for name, home in (seen | pinned).items() if self._hidden.get(home, True)
        }

    def places_for(self, node: NodeSpec) -> tuple[str, ...]:
        """Its destinations, without the silent ones that it is provably not on. None if it may be on any other."""
        names, surveys = destinations(self._run, node), self._run.surveys
        peers = {place for name in names if name in surveys for place in surveys[name].hidden if place in self._hidden}
        if not all(self._is_clear_of(node, place) for place in peers):
            return ()
        return tuple(name for name in names if name in surveys or not self._is_clear_of(node, name))

    def _is_clear_of(self, node: NodeSpec, place: str) -> bool:
        """Every VM there is known to be another node's, or the node's own id is not among theirs."""
        if place not in self._hidden:
            return False
        known = sum(home == place for home in self.homes.values())
        return known >= len(self._hidden[place]) or node.vm_id is not None
