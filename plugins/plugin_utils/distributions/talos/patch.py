"""Kiln's own patch: what the inventory says of a node, in the terms of a machine config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....module_utils.serialise import merge
from ...inventory.specs import ClusterSpec, NodeSpec, Role
from ...kubernetes.labels import parse_taint
from ..kubelet import may_set_label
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
TOKEN_ARGUMENTS = {"service-account-issuer": _TOKEN_ISSUER, "api-audiences": _TOKEN_ISSUER}


def kiln_patch(
    cluster: ClusterSpec, spec: NodeSpec, versions: Mapping[str, str], more: Mapping[str, Any]
) -> list[Json]:
    """`versions` has the Kubernetes version of each of `components(spec.role)`.

    `more` has settings by path, which beat the others. A spec without NICs leaves the node's network as it is.
    """
    subnets = node_subnets(spec.nics)
    settings: dict[str, Any] = {
        "machine.install.disk": f"{device_prefix(spec)}a",
        "machine.kubelet.nodeIP.validSubnets": subnets,
        "machine.kubelet.registerWithFQDN": "." in spec.hostname,
        **{f"{section}.image": f"{COMPONENTS[section]}:{version}" for section, version in versions.items()},
    }
    taints = [parse_taint(taint) for taint in spec.taints]
    if spec.role is Role.CONTROL_PLANE:
        settings |= {
            "machine.nodeLabels": dict(spec.labels),
            "machine.nodeTaints": {t["key"]: f"{t.get('value', '')}:{t['effect']}".removeprefix(":") for t in taints},
            "cluster.allowSchedulingOnControlPlanes": cluster.schedule_on_control_plane,
            "cluster.apiServer.certSANs": [*cluster.api_names, *filter(None, [cluster.vip])],
            "cluster.apiServer.extraArgs": TOKEN_ARGUMENTS,
            "cluster.etcd.advertisedSubnets": subnets[:1],
        }
    else:
        # Kubernetes lets a worker taint itself only as it registers, and keeps most of its own labels from it.
        settings |= {
            "machine.nodeLabels": {name: value for name, value in spec.labels.items() if may_set_label(name)},
            "machine.kubelet.extraConfig.registerWithTaints": taints,
        }
    return [
        nested(settings | dict(more)),
        document("HostnameConfig", hostname=spec.hostname, auto="off"),
        *network_documents(spec.nics, cluster.vip if spec.role is Role.CONTROL_PLANE and spec.nics else None),
    ]


def user_volumes(spec: NodeSpec) -> list[Json]:
    """Talos finds a volume by its partition's label, and makes one only where it finds none."""
    return [
        document(
            "UserVolumeConfig",
            name=disk.name,
            provisioning={"diskSelector": {"match": _with_serial(disk.name)}, "minSize": "16MiB", "grow": True},
            filesystem={"type": disk.filesystem or "ext4"},
        )
        for disk in spec.extra_disks
        if disk.mount
    ]


def _with_serial(serial: str) -> str:
    """A SCSI disk of QEMU's shows its serial only in udev's links."""
    link = f"link.endsWith('/virtio-{serial}') || link.endsWith('QEMU_HARDDISK_{serial}')"
    return f"!system_disk && (disk.serial == '{serial}' || disk.symlinks.exists(link, {link}))"


def components(role: Role) -> Mapping[str, str]:
    return COMPONENTS if role is Role.CONTROL_PLANE else KUBELET


def device_prefix(spec: NodeSpec) -> str:
    """How the root disk's name starts. Its last letter depends on which disk Linux finds first."""
    return "/dev/vd" if spec.root_disk.bus == "virtio" else "/dev/sd"


def nested(settings: Mapping[str, Any]) -> Json:
    """The document for settings by dotted path. Empty ones are left out."""
    tree: Json = {}
    for path, value in settings.items():
        if value:
            for key in reversed(path.split(".")):
                value = {key: value}
            tree = merge(tree, value)
    return tree
