"""The form of a back end's table of steps, from which its plan, its role's tasks and their results all come."""

from __future__ import annotations

from enum import StrEnum
from typing import Self

from ..model.stages import ALL_STAGES, Stage


class Phase(StrEnum):
    """One task of a back end's role."""

    SURVEY = "survey"
    SETUP = "setup"  # Part of a survey that changes the host, and that a run which only reads leaves out.
    BRIDGES = "bridges"
    POOLS = "pools"
    NETWORKS = "networks"
    IMAGES = "images"
    VMS = "vms"
    LEFTOVERS = "leftovers"
    GUESTS = "guests"

    def is_in(self, stages: frozenset[Stage]) -> bool:
        return not stages.isdisjoint(_STAGES.get(self, ALL_STAGES))


_STAGES = {
    Phase.SETUP: {Stage.HOSTS},
    Phase.BRIDGES: {Stage.HOSTS},
    # The cluster's own pool and networks come with whatever needs them.
    Phase.POOLS: {Stage.HOSTS, Stage.IMAGES, Stage.VMS},
    Phase.NETWORKS: {Stage.HOSTS, Stage.VMS},
    Phase.IMAGES: {Stage.IMAGES},
    Phase.VMS: {Stage.VMS},
    Phase.LEFTOVERS: {Stage.VMS},
}


class Step(StrEnum):
    """One call of one module. A back end's subclass lists its steps in the order in which they run."""

    phase: Phase
    module: str
    listing: str  # The module's option that takes the batch's items.
    shared: tuple[str, ...]  # Its other options that the plan fills in.

    def __new__(cls, name: str, phase: Phase, module: str, listing: str = "", *shared: str) -> Self:
        step = str.__new__(cls, name)
        step._value_, step.phase, step.listing, step.shared = name, phase, listing, shared
        step.module = module if "." in module else f"kiln.cluster.{module}"
        return step
