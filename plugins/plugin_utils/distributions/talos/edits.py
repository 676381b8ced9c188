"""Finds the patches that turn one config into another, and sorts them into what nodes share and what is their own."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.serialise import merge
from ...inventory.specs import Role
from .footing import main_of
from .machine_config import MARK, NO_OPS
from .network import Json
from .patches import DIRECTIVE, title

# They apply in the order of their names.
EVERYONES, ROLES, OWN = "talos_patches", "talos_patches__group", "talos_patches__node"

# Talos replaces these, where it appends to any other list. It merges the last by name.
_WHOLE = ("podSubnets", "serviceSubnets", "auditPolicy")
_NEVER_APPENDED = ("admissionControl",)
_KILNS_ANNOTATIONS = MARK.partition("/")[0] + "/"
_OF_ONE_MACHINE = re.compile(r"machine\.(network\.interfaces|disks)|(Wireguard|DummyLink|Link|\w+Volume)Config\b")
_FOR_WORKERS_TOO = re.compile(r"machine\.(?!controlPlane|nodeTaints|nodeLabels|features\.kubernetesTalos)|[A-Z]")
_CLUSTER_WIDE = re.compile(r"cluster\.(network|discovery)")


@dataclass(frozen=True)
class Edit:
    """One setting of the main document, or with an empty path a whole document of another kind."""

    path: tuple[str, ...]
    value: Any = field(default=None, repr=False)  # None where it only deletes.
    deletes: bool = False  # First.

    @property
    def place(self) -> str:
        return ".".join(self.path) or title(self.value)


def edits_between(base: Sequence[Json], target: Sequence[Json]) -> list[Edit]:
    """Both are without their footings, which leaves `base` only its main document."""
    others = [Edit((), each) for each in target if "kind" in each and each not in base]
    return [*_edits((), main_of(base), main_of(target)), *others]


def as_patches(edits: Sequence[Edit]) -> list[Json]:
    deleted: Json = {}
    main: Json = {}
    for edit in (edit for edit in edits if edit.path):
        if edit.deletes:
            deleted = merge(deleted, _at(edit.path, {DIRECTIVE: "delete"}))
        if edit.value is not None:
            main = merge(main, _at(edit.path, edit.value))
    return [*filter(None, [deleted, main]), *(edit.value for edit in edits if not edit.path)]


def layer_of(edit: Edit, name: str, edits: Mapping[str, Sequence[Edit]], roles: Mapping[str, Role], own: str) -> str:
    """The variable for one of that node's edits. `own` is a pattern for its name and addresses."""
    holders = {other for other in edits if edit in edits[other]}
    if len(holders) == 1 and (_OF_ONE_MACHINE.match(edit.place) or re.search(own, repr(edit.value))):
        return OWN
    # Where there is no worker yet, nothing shows what the first one may have.
    suits_workers = not edit.deletes and (_FOR_WORKERS_TOO.match(edit.place) or _CLUSTER_WIDE.match(edit.place))
    if holders == set(edits) and (Role.WORKER in roles.values() or suits_workers):
        return EVERYONES
    return ROLES if holders >= {other for other in edits if roles[other] is roles[name]} else OWN


def _edits(path: tuple[str, ...], base: Json, target: Json) -> Iterator[Edit]:
    for key in {**target, **base}:
        here, old, new = (*path, key), base.get(key), target.get(key)
        old, new = (None if (".".join(here), value) in NO_OPS else value for value in (old, new))
        if old == new or str(key).startswith(_KILNS_ANNOTATIONS) or here == ("machine", "type"):
            continue
        if new is None:
            yield Edit(here, deletes=True)
        elif key in _WHOLE:
            yield Edit(here, new)
        elif isinstance(new, dict) and new:
            yield from _edits(here, old or {}, new)
        elif old and isinstance(new, list) and new[: len(old)] == old and key not in _NEVER_APPENDED:
            yield Edit(here, new[len(old) :])
        else:
            yield Edit(here, new, deletes=bool(old) and isinstance(new, list | dict))


def _at(path: Sequence[str], value: Any) -> Any:
    for key in reversed(path):
        value = {key: value}
    return value
