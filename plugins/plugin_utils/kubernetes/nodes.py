"""Node objects: reading them, waiting for them, cordoning and deleting them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from ...module_utils.errors import KilnError
from ..model.machine import Machine
from ..nodes.waiting import NotYet, wait_for
from .api import Api, Json, describe_errors

NODES = "/api/v1/nodes"
_HEARTBEATS = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
# Names the operation that is under way on the node, so that a killed run can be finished.
_OPERATION = "kiln.cluster/operation"
_WAS_CORDONED = "kiln.cluster/was-cordoned"


@dataclass(frozen=True)
class Node:
    raw: Json

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.raw["metadata"].get("labels", {}))

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.raw["metadata"].get("annotations", {}))

    @property
    def version(self) -> str:
        return str(self.raw["status"].get("nodeInfo", {}).get("kubeletVersion", ""))

    @property
    def cordoned(self) -> bool:
        return bool(self.raw["spec"].get("unschedulable"))

    @property
    def unfinished(self) -> str | None:
        """The operation that Kiln began on it and has not ended."""
        return self.annotations.get(_OPERATION)

    @property
    def condition(self) -> Json:
        conditions = self.raw["status"].get("conditions", [])
        unknown = {"status": "Unknown", "message": "its kubelet has not reported"}
        return dict(next((condition for condition in conditions if condition["type"] == "Ready"), unknown))

    @property
    def ready(self) -> bool:
        return bool(self.condition["status"] == "True")

    @property
    def silent(self) -> bool:
        """Whether the cluster has given up on hearing from its kubelet."""
        return bool(self.condition["status"] == "Unknown")


def list_nodes(api: Api) -> dict[str, Node]:
    return {node.name: node for node in map(Node, api.items(NODES))}


def find_node(api: Api, name: str) -> Node | None:
    raw = api.find(f"{NODES}/{name}")
    return Node(raw) if raw else None


def edit_node(api: Api, node: Node, edit: Callable[[Node], Json]) -> None:
    """Apply the merge patch that `edit` makes of the node, afresh if someone else changed the node meanwhile."""

    def attempt() -> None:
        nonlocal node
        patch = edit(node)
        patch["metadata"]["resourceVersion"] = node.raw["metadata"]["resourceVersion"]
        if api.request_unless(HTTPStatus.CONFLICT, "PATCH", f"{NODES}/{node.name}", patch) is None:
            node = Node(api.get(f"{NODES}/{node.name}"))
            raise NotYet("others keep changing it")

    wait_for(f"a change to Node {node.name}", attempt, timeout=60, interval=0.1)


def cordon(api: Api, node: Node, operation: str) -> None:
    def edit(node: Node) -> Json:
        annotations = {_OPERATION: operation}
        if node.cordoned and not node.unfinished:
            annotations[_WAS_CORDONED] = "true"
        return {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}}

    edit_node(api, node, edit)


def uncordon(api: Api, name: str) -> None:
    """Undo `cordon`. A node that someone else had cordoned stays so."""

    def edit(node: Node) -> Json:
        spec = {} if _WAS_CORDONED in node.annotations else {"unschedulable": None}
        return {"metadata": {"annotations": {_OPERATION: None, _WAS_CORDONED: None}}, "spec": spec}

    node = find_node(api, name)
    if node and node.unfinished:
        edit_node(api, node, edit)


def delete_node(api: Api, name: str, timeout: float) -> None:
    """Returns once the finalizers have run."""

    def gone() -> None:
        if find_node(api, name):
            raise NotYet("its finalizers have not finished")

    api.request_unless(HTTPStatus.NOT_FOUND, "DELETE", f"{NODES}/{name}")
    wait_for(f"the deletion of Node {name}", gone, timeout=timeout)


def heartbeats(api: Api) -> dict[str, str]:
    """When each kubelet last renewed its lease, by its own clock."""
    return {lease["metadata"]["name"]: lease["spec"].get("renewTime", "") for lease in api.items(_HEARTBEATS)}


def wait_for_nodes(
    api: Api, machines: Sequence[Machine], *, ready: bool, timeout: float, since: Mapping[str, str] | None = None
) -> tuple[dict[str, Node], dict[str, str]]:
    """Wait until the machines are registered, and `ready` if asked. Gives all Nodes, and by machine name the errors.

    A Node stays Ready for most of a minute after its kubelet has gone. So for a node that was restarted, pass its
    entry of `heartbeats` as `since`: it counts only once it has renewed its lease.
    """
    nodes: dict[str, Node] = {}
    errors = {machine.name: "the Kubernetes API does not answer" for machine in machines}

    def look() -> None:
        nonlocal nodes, errors
        beats = heartbeats(api) if since else {}
        nodes = list_nodes(api)
        stale = {name for name, beat in (since or {}).items() if beats.get(name, "") == beat}
        errors = {m.name: why for m in machines if (why := _lack(nodes.get(m.hostname), ready, m.hostname in stale))}
        if errors:
            raise NotYet(describe_errors(errors))

    try:
        wait_for("Ready nodes" if ready else "registered nodes", look, timeout=timeout)
    except KilnError as error:
        if not nodes:
            errors = dict.fromkeys(errors, str(error))
    stage = f"gave up waiting for it to {'be Ready' if ready else 'register'} after {timeout:.0f} s"
    return nodes, {name: f"{stage}; last error: {why}" for name, why in errors.items()}


def _lack(node: Node | None, ready: bool, stale: bool) -> str:
    if node is None:
        return "it has not registered"
    if stale:
        return "its kubelet has not been heard from since it started"
    if node.silent or (ready and not node.ready):
        return str(node.condition.get("message") or "it is not Ready")
    return ""
