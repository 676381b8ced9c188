"""The variables of a Talos cluster."""

from __future__ import annotations

from ...inventory import documents, values
from ...inventory.variable import Scope, Variable
from .disks import INSTALL_DISK, parse_install_disk
from .schematic import EXTENSIONS, KERNEL_ARGS, SCHEMATIC, parse_kernel_args, parse_schematic
from .versions import DEFAULT_TALOS, KUBERNETES, TALOS

TALOSCONFIG = "talos_talosconfig"

_url = values.matching(
    r"https?://([^\s/\[\]]+@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/\S*)?", "a URL; start it with https://"
)
_extension = values.matching(
    r"([a-z0-9][a-z0-9._-]*/)?[a-z0-9][a-z0-9._-]*",
    "an extension; name it as the Image Factory does, such as siderolabs/iscsi-tools",
    lower=True,
)

VARIABLES = (
    Variable(
        TALOS,
        Scope.CLUSTER,
        values.version,
        "The version of Talos, 1.12 or later. On a running cluster, `upgrade` applies it.",
        default_doc=f"{DEFAULT_TALOS}, then whatever the cluster runs",
    ),
    Variable(
        KUBERNETES,
        Scope.CLUSTER,
        values.version,
        "The version of Kubernetes. On a running cluster, `upgrade` applies it.",
        default_doc="the newest minor version that Talos runs, then whatever the cluster runs",
    ),
    Variable(
        EXTENSIONS,
        Scope.NODE,
        values.list_of(_extension),
        "Official system extensions, such as `siderolabs/iscsi-tools`. On a running node, `upgrade` applies them.",
        default=[],
    ),
    Variable(
        KERNEL_ARGS,
        Scope.NODE,
        parse_kernel_args,
        "Arguments for the kernel, which go into the node's schematic. On a running node, `upgrade` applies them.",
        default=[],
    ),
    Variable(
        SCHEMATIC,
        Scope.NODE,
        parse_schematic,
        "A whole schematic of the Image Factory, as data, text, a path or an id. Except to an id, `talos_extensions` "
        "and `talos_kernel_args` add to it.",
        default={},
    ),
    Variable(
        "talos_patches",
        Scope.NODE,
        documents.documents,
        "Strategic merge patches of the machine config, as data, text or paths. They apply in order, after Kiln's own.",
        default=[],
    ),
    Variable(
        INSTALL_DISK,
        Scope.NODE,
        parse_install_disk,
        "The disk that is erased for Talos on a machine with `vm_hypervisor: none`: a path, or a selector with any of "
        "`serial`, `wwid`, `uuid`, `model`, `modalias`, `busPath`, `size` and `type`. It must match exactly one disk.",
    ),
    Variable(
        TALOSCONFIG,
        Scope.CLUSTER,
        values.path,
        "The talosconfig whose current context `discover` and the first `adopt` use.",
        default_doc="`$TALOSCONFIG`, else `~/.talos/config`",
    ),
    Variable(
        "talos_secrets",
        Scope.CLUSTER,
        documents.documents,
        "The output of `talosctl gen secrets`, as data, text or a path. It cannot change once the cluster exists.",
        default_doc="made by Kiln",
    ),
    Variable(
        "talos_binary",
        Scope.CLUSTER,
        values.existing_file,
        "A talosctl to use.",
        default_doc="the one in PATH if it has the cluster's minor version, else a verified download",
    ),
    Variable(
        "talos_factory_url",
        Scope.CLUSTER,
        _url,
        "The Image Factory or its mirror, for disk images, ISOs and installers.",
        default="https://factory.talos.dev",
    ),
    Variable(
        "talos_release_url",
        Scope.CLUSTER,
        _url,
        "Where talosctl is downloaded: a folder per version, each with its `sha256sum.txt`.",
        default="https://github.com/siderolabs/talos/releases/download",
    ),
)
