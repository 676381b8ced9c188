"""Which volumes would go with a node's disks."""

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.nodes import Node
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.volumes import claims_on

HOST = "kubernetes.io/hostname"
NODES = {
    name: Node({"metadata": {"name": name, "labels": {HOST: name, "zone": zone}}})
    for name, zone in {"a": "east", "b": "west", "c": "west"}.items()
}


def volume(source, key=None, *values, phase="Bound", operator="In"):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}} if key else {}
    return {
        "spec": {source: {}, "claimRef": {"namespace": "db", "name": "data"}, **affinity},
        "status": {"phase": phase},
    }


@pytest.mark.parametrize(
    ("given", "is_lost"),
    [
        (volume("hostPath", HOST, "a"), True),
        (volume("csi", "openebs.io/nodename", "a"), True),
        (volume("local", "zone", "east"), True),
        (volume("local", "zone", "west", operator="NotIn"), True),
        (volume("local", HOST, "b"), False),
        (volume("local", HOST, "a", phase="Available"), False),
        (volume("csi", "zone", "east"), False),
        (volume("csi", HOST, "a", "b"), False),
        (volume("nfs"), False),
    ],
)
def test_only_a_volume_that_is_tied_to_the_node_counts(given, is_lost):
    assert claims_on("a", [given], NODES) == ["db/data"] * is_lost


def test_a_volume_still_counts_once_a_killed_run_has_deleted_the_node():
    assert claims_on("a", [volume("local", HOST, "a")], {}) == ["db/data"]
