from ansible_collections.kiln.cluster.plugins.module_utils.sizes import GIB
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.placement import place

from .support import resolved


def nodes(**groups):
    inventory, _ = resolved({"libvirt_hosts": {"a": {}, "b": {}, "c": {}}, **groups}, {"vm_memory": "2G"})
    return list(inventory.nodes.values())


def test_the_control_plane_is_spread_whatever_the_memory():
    placed = place(nodes(control_plane={"s1": {}, "s2": {}, "s3": {}}), {}, {"a": 99 * GIB, "b": 4 * GIB, "c": 3 * GIB})
    assert placed == {"s1": "a", "s2": "b", "s3": "c"}


def test_a_new_server_avoids_those_that_exist_or_are_pinned():
    servers = nodes(control_plane={"s1": {}, "s2": {}, "s3": {"vm_hypervisor": "b"}})
    assert place(servers, {"s2": "a"}, {"a": 99 * GIB, "b": 50 * GIB, "c": GIB})["s1"] == "c"


def test_workers_go_where_the_most_memory_is_left():
    placed = place(nodes(workers={f"w{i}": {} for i in range(4)}), {}, {"a": 9 * GIB, "b": 6 * GIB, "c": GIB})
    assert list(placed.values()) == ["a", "a", "b", "a"]


def test_a_stopped_vm_counts_against_its_hypervisor_and_a_running_one_is_already_counted():
    workers, free = nodes(workers={"old": {}, "new": {}}), {"a": 5 * GIB, "b": 4 * GIB, "c": 0}
    assert place(workers, {"old": "a"}, free)["new"] == "b"
    assert place(workers, {"old": "a"}, free, running=["old"])["new"] == "a"


def test_a_vm_that_exists_stays():
    assert place(nodes(workers={"w": {"vm_hypervisor": "a"}}), {"w": "c"}, dict.fromkeys("abc", GIB)) == {"w": "c"}


def test_a_node_that_may_be_on_a_silent_hypervisor_is_not_placed():
    workers = nodes(workers={"anywhere": {}, "pinned": {"vm_hypervisor": "a,b"}})
    assert place(workers, {}, {"a": GIB, "b": 0}) == {"pinned": "a"}
