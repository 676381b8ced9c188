"""What holds for the kubelet of any distribution."""

from __future__ import annotations

_KUBERNETES_DOMAINS = (".kubernetes.io", ".k8s.io")
_KUBELETS_DOMAINS = (".kubelet.kubernetes.io", ".node.kubernetes.io")
_KUBELETS_LABELS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")


def may_set_label(label: str) -> bool:
    """Kubernetes keeps most of its own labels from a node."""
    domain = "." + label.rpartition("/")[0]
    return not domain.endswith(_KUBERNETES_DOMAINS) or domain.endswith(_KUBELETS_DOMAINS) or label in _KUBELETS_LABELS
