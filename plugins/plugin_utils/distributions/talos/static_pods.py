"""The control plane's pods. The old ones outlive a change of config, so health alone proves nothing."""

from __future__ import annotations

from ...kubernetes.api import Api, Json
from ...model.machine import Machine
from ...nodes.waiting import NotYet
from .cluster import Cluster

_VERSIONS = ("talos.dev/config-version", "talos.dev/config-file-version", "talos.dev/secrets-version")


def await_control_plane(cluster: Cluster, server: Machine) -> None:
    """Wait until the server runs the pods of its present config, and they are well."""
    cluster.wait_for_etcd(server)
    node, earlier = cluster.node(server), None

    def current() -> None:
        nonlocal earlier
        wanted = {pod["metadata"]["name"]: _versions(pod) for pod in node.static_pods() if _versions(pod)}
        # Talos rewrites them a moment after it has taken a config, so one look may still show the old ones.
        settled, earlier = wanted == earlier, wanted
        if not settled or "kube-apiserver" not in wanted:
            raise NotYet("Talos is still writing them")
        for name, versions in wanted.items():
            _check_pod(api, f"{name}-{server.hostname}", versions)
        api.check_ready(server)

    with cluster.kubernetes() as api:
        cluster.wait("its control plane's pods", current)


def _check_pod(api: Api, name: str, versions: Json) -> None:
    pod = api.find(f"/api/v1/namespaces/kube-system/pods/{name}")
    if pod is None or _versions(pod) != versions:
        raise NotYet(f"{name} does not run with its new config")
    if not any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", [])):
        raise NotYet(f"{name} is not ready")


def _versions(pod: Json) -> Json:
    annotations = pod["metadata"].get("annotations") or {}
    return {name: annotations[name] for name in _VERSIONS if name in annotations}
