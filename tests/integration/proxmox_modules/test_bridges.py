import itertools

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox import bridges
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.interfaces import INTERFACE_OPTIONS

from .conftest import connect
from .test_faults import WRITE, die

BRIDGE = {"name": "vmbr20", "ports": ["eno2.20"], "cidr": "10.20.0.1/24", "mtu": 1400}
VLAN = {"name": "eno2.20"}
GONE = [{**item, "state": "absent"} for item in (VLAN, BRIDGE)]


def converge(pve, *items, owner="me", check_mode=False):
    items = [dict.fromkeys(INTERFACE_OPTIONS) | item for item in items]
    edits = bridges.converge(connect(pve), "pve1", owner, items, check_mode)
    return [str(change) for edit in edits for change in edit.changes]


def names(pve):
    assert pve.nodes["pve1"].staged_interfaces in (None, pve.nodes["pve1"].interfaces)
    return set(pve.nodes["pve1"].interfaces) - {"eno1", "eno2", "vmbr0"}


def test_create_change_and_remove(pve):
    named = {"name": "storage", "parent": "eno2", "vlan": 30}
    predicted = converge(pve, BRIDGE, VLAN, named, check_mode=True)
    assert pve.writes() == []
    assert converge(pve, BRIDGE, VLAN, named) == predicted
    assert (names(pve), converge(pve, BRIDGE, VLAN, named)) == ({"vmbr20", "eno2.20", "storage"}, [])
    assert len(converge(pve, {**BRIDGE, "mtu": None, "vlan_aware": True})) == 2
    settings = pve.nodes["pve1"].interfaces["vmbr20"]
    assert (settings["cidr"], settings["bridge_vlan_aware"], "mtu" in settings) == ("10.20.0.1/24", "1", False)
    converge(pve, *GONE)
    assert names(pve) == {"storage"}


@pytest.mark.parametrize(
    ("method", "path", "edit"),
    [
        ("POST", "", {"iface": "vmbr9", "type": "bridge"}),
        ("PUT", "/vmbr0", {"type": "bridge", "mtu": 9000}),
        ("DELETE", "/vmbr0", {}),
    ],
)
def test_someone_elses_pending_edits_are_neither_applied_nor_dropped(pve, method, path, edit):
    converge(pve, VLAN)
    connect(pve).api.write(method, f"nodes/pve1/network{path}", edit)
    pve.requests.clear()
    assert converge(pve, VLAN) == []
    with pytest.raises(KilnError, match=r"someone's edits of .* are pending"):
        converge(pve, VLAN, BRIDGE)
    assert pve.writes() == []


def test_a_vlan_whose_name_gives_its_tag(pve):
    assert [len(converge(pve, {"name": "vlan30", "parent": "eno2"})) for _ in range(2)] == [1, 0]


def test_an_edit_that_someone_begins_meanwhile_is_not_applied(pve):
    node = pve.nodes["pve1"]
    pve.faults.after("^POST ", lambda _: node.staged_interfaces.update(vmbr9={"type": "bridge"}))
    with pytest.raises(KilnError, match="someone began to edit vmbr9"):
        converge(pve, VLAN)
    assert "vmbr9" not in node.interfaces


def test_an_interface_without_the_mark_is_never_changed(pve):
    converge(pve, VLAN, BRIDGE, owner="them")
    pve.requests.clear()
    for name in ("vmbr0", "vmbr20"):
        with pytest.raises(KilnError, match="lacks this cluster's mark"):
            converge(pve, {"name": name})
        assert converge(pve, {"name": name, "state": "absent"}) == []
    assert pve.writes() == []


def test_a_bridge_in_use_stays_with_its_ports(pve):
    converge(pve, VLAN, BRIDGE)
    pve.add_vm(300, "theirs", net0="virtio,bridge=vmbr20")
    assert (converge(pve, *GONE), names(pve)) == ([], {"vmbr20", "eno2.20"})


@pytest.mark.parametrize(
    ("first", "then", "left"), [(GONE, [VLAN, BRIDGE], {"vmbr20", "eno2.20"}), ([VLAN, BRIDGE], GONE, set())]
)
def test_a_kill_after_each_write(pve, first, then, left):
    for writes in itertools.count():
        converge(pve, *first)
        fault = pve.faults.after(WRITE, die(pve), skip=writes)
        try:
            converge(pve, *then)
        except KilnError:
            pve.faults.clear()
            converge(pve, *then)
        assert names(pve) == left
        if not fault.fired:
            break
    assert writes == 3
