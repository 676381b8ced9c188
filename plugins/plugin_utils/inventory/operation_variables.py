"""The variables of the operations on a running cluster."""

from __future__ import annotations

from . import values
from .variable import Scope, Variable

_DAY = 86400
_HOOK = values.list_of(values.existing_file)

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
        "cluster_backup",
        Scope.CLUSTER,
        values.path,
        "The backup that `restore` reads, or a plain etcd snapshot.",
        default_doc="the newest in the state folder",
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
