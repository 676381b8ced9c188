"""Labels and taints that converge. An annotation lists the ones that Kiln set, so that others' are left alone."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from ...module_utils.changes import Change
from .api import Api, Json
from .nodes import Node, edit_node

_MANAGED = "kiln.cluster/managed"
_FORMAT = 1
_ABSENT = "absent"


def converge_labels(
    api: Api, node: Node, labels: Mapping[str, str], taints: Sequence[str], *, check_mode: bool
) -> list[Change]:
    changes, _ = plan_labels(node, labels, taints)
    if changes and not check_mode:
        edit_node(api, node, lambda current: plan_labels(current, labels, taints)[1])
    return changes


def plan_labels(node: Node, labels: Mapping[str, str], taints: Sequence[str]) -> tuple[list[Change], Json]:
    """The changes, and the merge patch that makes them."""
    managed = _managed(node)
    present = {_identity(taint): taint for taint in node.raw["spec"].get("taints", [])}
    wanted = {_identity(taint): taint for taint in map(parse_taint, taints)}
    label_patch = dict.fromkeys(managed["labels"]) | dict(labels)
    kept = {name: taint for name, taint in present.items() if name not in managed["taints"]}
    all_taints = kept | wanted

    changes = [
        *_differences("label", node.labels, {k: v for k, v in (node.labels | label_patch).items() if v is not None}),
        *_differences("taint", _values(present), _values(all_taints)),
    ]
    owned = {"labels": sorted(labels), "taints": sorted(wanted)}
    if not changes and owned != managed:
        before, after = (", ".join([*names["labels"], *names["taints"]]) or "none" for names in (managed, owned))
        changes.append(Change("managed labels and taints", before, after))
    annotation = json.dumps({"format": _FORMAT, **owned}) if labels or taints else None
    metadata = {"labels": label_patch, "annotations": {_MANAGED: annotation}}
    return changes, {"metadata": metadata, "spec": {"taints": list(all_taints.values())}}


def _managed(node: Node) -> dict[str, list[str]]:
    try:
        stored = json.loads(node.annotations[_MANAGED])
        return {"labels": list(stored["labels"]), "taints": list(stored["taints"])}
    except (KeyError, TypeError, ValueError):
        return {"labels": [], "taints": []}


def parse_taint(text: str) -> Json:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def _identity(taint: Json) -> str:
    return f"{taint['key']}:{taint['effect']}"


def _values(taints: Mapping[str, Json]) -> dict[str, str]:
    return {name: taint.get("value", "") for name, taint in taints.items()}


def _differences(kind: str, before: Mapping[str, str], after: Mapping[str, str]) -> list[Change]:
    return [
        Change(f"{kind} {name}", before.get(name, _ABSENT) or "present", after.get(name, _ABSENT) or "present")
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
