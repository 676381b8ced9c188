"""Kiln's own patch: what the inventory says of a node, in the terms of a machine config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....module_utils.serialise import merge
from ...inventory.specs import ClusterSpec, NodeSpec, Role
from ...kubernetes.labels import parse_taint
from .network import Json, document, network_documents, node_subnets

# By its section of the config.
KUBELET = {"machine.kubelet": "ghcr.io/siderolabs/kubelet"}
COMPONENTS = KUBELET | {
    "cluster.apiServer": "registry.k8s.io/kube-apiserver",
    "cluster.controllerManager": "registry.k8s.io/kube-controller-manager",
    "cluster.scheduler": "registry.k8s.io/kube-scheduler",
    "cluster.proxy": "registry.k8s.io/kube-proxy",
}

# Talos would use the endpoint, and adding a VIP later would then void every pod's token.
_TOKEN_ISSUER = "https://kubernetes.default.svc.cluster.local"
_KUBERNETES_DOMAINS = (".kubernetes.io", ".k8s.io")
_KUBELETS_DOMAINS = (".kubelet.kubernetes.io", ".node.kubernetes.io")
_KUBELETS_LABELS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")


def kiln_patch(cluster: ClusterSpec, spec: NodeSpec, *, installer: str, versions: Mapping[str, str]) -> list[Json]:
    """`versions` has the Kubernetes version of each of `components(spec.role)`."""
    subnets = node_subnets(spec.nics)
    settings: dict[str, Any] = {
        "machine.install.image": installer,
        "machine.install.disk": "/dev/vda" if spec.root_disk.bus == "virtio" else "/dev/sda",
        "machine.install.diskSelector.size": f"== {spec.root_disk.size}" if root_name_is_unsure(spec) else None,
        "machine.kubelet.nodeIP.validSubnets": subnets,
        "machine.kubelet.registerWithFQDN": "." in spec.hostname,
        **{f"{section}.image": f"{COMPONENTS[section]}:{version}" for section, version in versions.items()},
    }
    taints = [parse_taint(taint) for taint in spec.taints]
    if spec.role is Role.CONTROL_PLANE:
        settings |= {
            "machine.nodeLabels": dict(spec.labels),
            "machine.nodeTaints": {t["key"]: f"{t['value']}:{t['effect']}".removeprefix(":") for t in taints},
            "cluster.allowSchedulingOnControlPlanes": cluster.schedule_on_control_plane,
            "cluster.apiServer.certSANs": [*cluster.api_names, *filter(None, [cluster.vip])],
            "cluster.apiServer.extraArgs": {"service-account-issuer": _TOKEN_ISSUER, "api-audiences": _TOKEN_ISSUER},
            "cluster.etcd.advertisedSubnets": subnets[:1],
        }
    else:
        # Kubernetes lets a worker taint itself only as it registers, and keeps most of its own labels from it.
        settings |= {
            "machine.nodeLabels": {name: value for name, value in spec.labels.items() if _kubelet_may_set(name)},
            "machine.kubelet.extraConfig.registerWithTaints": taints,
        }
    return [
        nested(settings),
        document("HostnameConfig", hostname=spec.hostname, auto="off"),
        *network_documents(spec.nics, cluster.vip if spec.role is Role.CONTROL_PLANE else None),
    ]


def components(role: Role) -> Mapping[str, str]:
    return COMPONENTS if role is Role.CONTROL_PLANE else KUBELET


def root_name_is_unsure(spec: NodeSpec) -> bool:
    """Whether Linux may name another disk first. SCSI and SATA disks share the names sda, sdb and so on."""
    virtio = spec.root_disk.bus == "virtio"
    return any(disk.bus is None or (disk.bus == "virtio") == virtio for disk in spec.extra_disks)


def nested(settings: Mapping[str, Any]) -> Json:
    """The document for settings by dotted path. Empty ones are left out."""
    tree: Json = {}
    for path, value in settings.items():
        if value:
            for key in reversed(path.split(".")):
                value = {key: value}
            tree = merge(tree, value)
    return tree


def _kubelet_may_set(label: str) -> bool:
    domain = "." + label.rpartition("/")[0]
    return not domain.endswith(_KUBERNETES_DOMAINS) or domain.endswith(_KUBELETS_DOMAINS) or label in _KUBELETS_LABELS
