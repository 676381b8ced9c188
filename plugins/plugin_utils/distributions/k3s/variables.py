"""The k3s variables."""

from __future__ import annotations

import re
from typing import Any

from ....module_utils.errors import KilnError
from ...inventory import values
from ...inventory.documents import documents
from ...inventory.values import Origin
from ...inventory.variable import Scope, Variable

_URL = values.matching(r"https?://\S+", "an http or https URL")


def _version(value: Any, origin: Origin) -> str:
    version = values.version(value, origin)
    return version if "+" in version else f"{version}+k3s1"


def _token(value: Any, origin: Origin) -> str:
    """The password alone: Kiln adds the CA's hash itself, once there is a CA."""
    password = re.sub(r"^K10[0-9a-f]{64}::[^:]+:", "", values.text(value, origin))
    if re.fullmatch(r"[a-z0-9]{6}\.[a-z0-9]{16}|K10.*|", password):
        raise KilnError("k3s would take this for another kind of token; use the output of `openssl rand -hex 32`")
    return password


def _environment_value(value: Any, origin: Origin) -> str:
    text = str(value).lower() if isinstance(value, bool) else values.text(value, origin)
    if "\n" in text:
        raise KilnError("has several lines; give one")
    return text


VARIABLES = (
    Variable(
        "k3s_version",
        Scope.CLUSTER,
        _version,
        "The version to found the cluster at, or to `upgrade` to. `+k3s1` is assumed.",
        default_doc="that of `k3s_binary`, else the channel's at founding",
    ),
    Variable(
        "k3s_binary", Scope.NODE, values.existing_file, "A k3s binary on the controller, in place of the download."
    ),
    Variable(
        "k3s_token",
        Scope.CLUSTER,
        _token,
        "The servers' token. It cannot change after founding.",
        default_doc="derived from the cluster's secrets",
    ),
    Variable(
        "k3s_datastore",
        Scope.CLUSTER,
        values.choice("etcd", "sqlite"),
        "Where the servers keep the cluster, unless `datastore-endpoint` is set. `etcd` moves a cluster off SQLite.",
        default_doc="what the cluster has, and `etcd` at founding",
    ),
    Variable(
        "k3s_config",
        Scope.NODE,
        values.data,
        "k3s's own config.yaml. Agents do not get the keys that only servers know.",
        default={},
    ),
    Variable("k3s_registries", Scope.NODE, values.data, "k3s's own registries.yaml: `mirrors`, `configs`.", default={}),
    Variable(
        "k3s_environment",
        Scope.NODE,
        values.map_of(_environment_value, values.matching(r"[A-Za-z_]\w*", "the name of an environment variable")),
        "Environment variables of the service, such as `HTTPS_PROXY`.",
        default={},
    ),
    Variable(
        "k3s_manifests",
        Scope.NODE,
        values.map_of(documents),
        "Manifests that the servers apply, as a map by name. Each is data, text, a path, or a list of those.",
        default={},
    ),
    Variable(
        "k3s_airgap",
        Scope.NODE,
        values.boolean,
        "Copy the release's image archive to the node, so that k3s's own pods need no registry.",
        default=False,
    ),
    Variable(
        "k3s_images",
        Scope.NODE,
        values.list_of(values.existing_file),
        "Image archives on the controller, which k3s imports, and `.txt` lists of images for it to pull.",
        default=[],
    ),
    Variable(
        "k3s_selinux_rpms",
        Scope.NODE,
        values.list_of(values.existing_file),
        "The RPMs of k3s-selinux and what it needs, on the controller, in place of `k3s_selinux_url`.",
        default=[],
    ),
    Variable(
        "k3s_kube_vip_image",
        Scope.CLUSTER,
        values.matching(r"[\w./:@-]+", "an image reference"),
        "The image that serves `cluster_vip`.",
        default="ghcr.io/kube-vip/kube-vip:v1.0.4",
    ),
    Variable(
        "k3s_kube_vip_interface",
        Scope.CLUSTER,
        values.identifier,
        "The servers' interface for `cluster_vip`.",
        default_doc="the one with the default route",
    ),
    Variable(
        "k3s_channel_url",
        Scope.CLUSTER,
        _URL,
        "Redirects to the release to found the cluster at, where no version is given.",
        default="https://update.k3s.io/v1-release/channels/stable",
    ),
    Variable(
        "k3s_release_url",
        Scope.CLUSTER,
        _URL,
        "Where releases are, a folder for each version.",
        default="https://github.com/k3s-io/k3s/releases/download",
    ),
    Variable(
        "k3s_selinux_url",
        Scope.CLUSTER,
        _URL,
        "Where nodes that have SELinux and dnf get the k3s-selinux policy.",
        default="https://rpm.rancher.io",
    ),
)
