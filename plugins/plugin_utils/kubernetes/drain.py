"""Evicts a node's pods, within their disruption budgets and a deadline."""

from __future__ import annotations

from http import HTTPStatus

from ..nodes.waiting import NotYet, wait_for
from .api import Api, Json, Refused, describe_errors
from .nodes import find_node


def drain(api: Api, name: str, timeout: float) -> None:
    """The node must be cordoned. One that has gone silent counts as drained, since its pods can never end."""

    def occupants() -> list[Json]:
        pods = api.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")
        return [pod["metadata"] for pod in pods if _must_go(pod)]

    # As in kubectl, later pods do not count: one that tolerates the cordon comes straight back.
    first = {pod["uid"] for pod in occupants()}

    def evict_all() -> None:
        node = find_node(api, name)
        if node is None or node.silent:
            return
        remaining = {"{namespace}/{name}".format(**pod): _evict(api, pod) for pod in occupants() if pod["uid"] in first}
        if remaining:
            raise NotYet(f"these pods remain: {describe_errors(remaining)}")

    wait_for(f"the drain of {name}", evict_all, timeout=timeout, interval=2)


def _must_go(pod: Json) -> bool:
    metadata = pod["metadata"]
    return not (
        pod["status"].get("phase") in ("Succeeded", "Failed")
        or "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", []))
    )


def _evict(api: Api, metadata: Json) -> str:
    """Ask a pod to go, and say what it is waiting for."""
    if "deletionTimestamp" not in metadata:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": metadata["name"]},
            # A StatefulSet's next pod has the same name, and may be on another node by now.
            "deleteOptions": {"preconditions": {"uid": metadata["uid"]}},
        }
        try:
            api.request("POST", "/api/v1/namespaces/{namespace}/pods/{name}/eviction".format(**metadata), eviction)
        except Refused as refusal:
            if refusal.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                return str(refusal)
    return "terminating"
