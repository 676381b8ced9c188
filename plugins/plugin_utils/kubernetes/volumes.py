"""The volumes whose only copy is on one node, and the guard that keeps them from going with its disks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..inventory.problems import Problems, name_some
from ..model.machine import Machine
from ..model.run import Run
from .api import Api, Json
from .nodes import Node, list_nodes

DISCARD = "cluster_discard_volumes"


def refuse_to_lose(run: Run, api: Api, machines: Sequence[Machine]) -> None:
    """Raises KilnError if a machine holds a bound volume that the user has not given up."""
    doomed = [machine for machine in machines if machine.exists or run.operation == "abandon"]
    if not doomed:
        return
    nodes, volumes = list_nodes(api), api.items("/api/v1/persistentvolumes")
    held = {machine.name: claims for machine in doomed if (claims := claims_on(machine.hostname, volumes, nodes))}
    problems = Problems()
    for name, claims in held.items():
        if name in run.cluster.settings[DISCARD]:
            note = f"{name}: the data of {name_some(claims)} is given up. Delete those claims to get new volumes."
            run.notes += [] if note in run.notes else [note]
        else:
            problems.add(
                name,
                DISCARD,
                f"it holds the only copy of the volumes of {', '.join(claims)}. Move their data and delete the "
                f"claims or, to lose it, add -e {DISCARD}={','.join(held)}",
            )
    problems.raise_any()


def claims_on(hostname: str, volumes: Sequence[Json], nodes: Mapping[str, Node]) -> list[str]:
    """As NAMESPACE/NAME."""
    bound = (volume["spec"] for volume in volumes if volume["status"].get("phase") == "Bound")
    return sorted("{namespace}/{name}".format(**spec["claimRef"]) for spec in bound if _is_on(hostname, spec, nodes))


def _is_on(hostname: str, spec: Json, nodes: Mapping[str, Node]) -> bool:
    terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
    # Provisioners of local storage name the node, each under a key of its own. The Node may be gone already.
    if terms and all(any(_names(hostname, rule) for rule in _rules(term)) for term in terms):
        return True
    # A network volume that is confined to a zone outlives the zone's only node.
    is_path = "local" in spec or "hostPath" in spec
    return is_path and [name for name, node in nodes.items() if any(_selects(t, node) for t in terms)] == [hostname]


def _rules(term: Json) -> list[Json]:
    return [*term.get("matchExpressions", ()), *term.get("matchFields", ())]


def _names(hostname: str, rule: Json) -> bool:
    return bool(rule["operator"] == "In" and rule["values"] == [hostname])


def _selects(term: Json, node: Node) -> bool:
    """`Gt` and `Lt` are taken to hold wherever the label is."""
    labels = node.labels | {"metadata.name": node.name}

    def holds(rule: Json) -> bool:
        present = (
            labels.get(rule["key"]) in rule["values"] if rule["operator"].endswith("In") else rule["key"] in labels
        )
        return present != (rule["operator"] in ("NotIn", "DoesNotExist"))

    return all(map(holds, _rules(term)))
