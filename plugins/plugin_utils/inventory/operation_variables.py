"""The variables of the operations on a running cluster."""

from __future__ import annotations

import re
from typing import Any

from ...module_utils.errors import KilnError
from . import values
from .documents import read_text
from .specs import Subject
from .variable import Scope, Variable

_DAY = 86400
_HOOK = values.list_of(values.existing_file)
_PRIVATE_KEY = re.compile(r"AGE-(SECRET-KEY|PLUGIN)-|PRIVATE KEY")


def _recipient(value: Any, origin: values.Origin) -> str:
    key = values.text(value, origin)
    if not re.fullmatch(r"age1[0-9a-z]{20,}|ssh-(ed25519|rsa) [\w+/=]+( .*)?", key):
        raise KilnError("has what is no public key; give each as age1..., from `age-keygen -y`, or as ssh-ed25519 ...")
    return key


def _identity(value: Any, origin: values.Origin) -> str:
    """The message has no path, in case that is a key after all."""
    key = values.text(value, origin)
    if not _PRIVATE_KEY.search(key) and (file := values.path(key, origin)).is_file():
        key = read_text(file)
    if not _PRIVATE_KEY.search(key):
        raise KilnError("is no private key of age or SSH, nor a file of one; give one that has no passphrase")
    return key


VARIABLES = (
    Variable(
        "cluster_ready_timeout",
        Scope.CLUSTER,
        values.integer(1, _DAY),
        "Seconds that Kubernetes gets for each stage of coming up, on one node or on all that start together.",
        default=600,
    ),
    Variable(
        "cluster_drain_timeout",
        Scope.CLUSTER,
        values.integer(1, _DAY),
        "Seconds that a node's pods get to leave it.",
        default=300,
    ),
    Variable(
        "cluster_upgrade_batch",
        Scope.CLUSTER,
        values.integer(1, 1000),
        "How many workers `upgrade` takes at once, and `update` installs on at once.",
        default=1,
    ),
    Variable(
        "cluster_update_timeout",
        Scope.CLUSTER,
        values.integer(1, _DAY),
        "Seconds that a node gets to install its system's updates.",
        default=1800,
    ),
    Variable(
        "cluster_evacuate",
        Scope.CLUSTER,
        values.list_of(values.text),
        "Hypervisors that [`move`](maintenance.md#moving-vms) empties, and that get no new VM. Usually with `-e`.",
        default=[],
    ),
    Variable(
        "cluster_abandon",
        Scope.CLUSTER,
        values.list_of(values.text),
        "Hypervisors that are [gone for good](maintenance.md#a-hypervisor-that-is-gone), for `abandon`, `restore` and "
        "`destroy`. Given once, with `-e`.",
        default=[],
    ),
    Variable(
        "cluster_refresh_images",
        Scope.CLUSTER,
        values.boolean,
        "`replace` fetches each image anew, to get a vendor's newer build of it. Usually given with `-e`.",
        default=False,
    ),
    Variable(
        "cluster_discard_volumes",
        Scope.CLUSTER,
        values.list_of(values.text),
        "Nodes that may be rebuilt or removed although they hold a volume's only copy. Usually given with `-e`.",
        default=[],
    ),
    Variable(
        "cluster_take_over",
        Scope.CLUSTER,
        values.text,
        "A dead run whose Lease and claim this one takes over, as the refusal names it. Give it with `-e`.",
    ),
    Variable(
        "cluster_require_claim",
        Scope.CLUSTER,
        values.boolean,
        "A run fails, where it would warn, if it cannot store its [claim](operating.md#one-run-at-a-time).",
        default=False,
    ),
    Variable(
        "cluster_backup",
        Scope.CLUSTER,
        values.path,
        "The backup that `restore` reads, or a plain etcd snapshot.",
        default_doc="the cluster's newest",
    ),
    Variable(
        "cluster_backup_dir",
        Scope.CLUSTER,
        values.path,
        "The folder for [backups](operating.md#backup-and-restore). Clusters may share one.",
        default_doc="`backups` in the state folder",
    ),
    Variable(
        "cluster_backup_keep",
        Scope.CLUSTER,
        values.integer(1, 100_000),
        "How many of this cluster's backups stay after a new one.",
        default_doc="all",
    ),
    Variable(
        "cluster_backup_recipients",
        Scope.CLUSTER,
        values.list_of(_recipient),
        "The public keys, of age or SSH, for which backups are encrypted.",
        default=[],
    ),
    Variable(
        "cluster_backup_identity",
        Scope.CLUSTER,
        _identity,
        "The private key that opens an encrypted backup, or the path of its file.",
    ),
    Variable(
        "cluster_rotate",
        Scope.CLUSTER,
        values.list_of(values.choice(*Subject, "all")),
        f"What [`rotate`](secrets.md#rotating) renews: `{'`, `'.join(Subject)}`, or `all`. Usually given with `-e`.",
        default=[],
    ),
    Variable(
        "cluster_fail_on_drift",
        Scope.CLUSTER,
        values.boolean,
        "`status` fails if anything is [pending or unwell](ci.md#drift).",
        default=False,
    ),
    Variable(
        "cluster_render_dir",
        Scope.CLUSTER,
        values.path,
        "The folder into which [`render`](previewing.md#rendering) writes, outside the inventory's own.",
        default_doc="`rendered/NAME` in the current folder",
    ),
    Variable(
        "cluster_discover",
        Scope.CLUSTER,
        values.list_of(values.text),
        "The VMs that [`discover`](from-terraform.md) reads, as name patterns such as `k3s-*`.",
        default=["*"],
    ),
    Variable(
        "cluster_discover_dir",
        Scope.CLUSTER,
        values.path,
        "The new or empty folder into which `discover` writes an inventory.",
        default_doc="`discovered` in the current folder",
    ),
    Variable("cluster_status_file", Scope.CLUSTER, values.path, "A file to which `status` also writes JSON."),
    Variable(
        "node_hooks",
        Scope.NODE,
        values.options(before_kubernetes=_HOOK, before_turn=_HOOK, after_turn=_HOOK),
        "Files of your own tasks, run on the node: `before_kubernetes`, `before_turn`, `after_turn`. "
        "See [your own playbooks](playbooks.md).",
        default={},
    ),
)
