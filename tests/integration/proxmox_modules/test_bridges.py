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
        ("PUT", "/vmbr0", {"type": "bridge", "mtu": 1400}),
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


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([{"name": "vmbr1", "ports": ["eno2"], "mtu": 9000}], "MTU of vmbr1, 9000, exceeds that of eno2, 1500"),
        ([{**BRIDGE, "mtu": 9000}], "exceeds that of eno2, 1500"),
        ([VLAN, {**BRIDGE, "mtu": 9000}], "exceeds that of eno2.20, 1500"),
        ([{**VLAN, "mtu": 9000}], "exceeds that of eno2, 1500"),
        ([{"name": "vmbr1", "ports": ["eno7"]}], "vmbr1 needs eno7, which Proxmox does not list"),
        ([{"name": "vmbr1", "ports": ["eno7.20"]}], "vmbr1 needs eno7, which"),
        ([{"name": "eno7.20"}], "eno7.20 needs eno7, which"),
        ([{"name": "vmbr1", "ports": ["eno1"]}], "eno1 would be a port of both vmbr0 and vmbr1"),
        ([{**VLAN, "cidr": "10.0.0.1/24"}, BRIDGE], "eno2.20 has an address"),
    ],
)
def test_what_proxmox_would_refuse_is_named_before_anything_is_staged(pve, items, message):
    with pytest.raises(KilnError, match=message):
        converge(pve, {"name": "eno2.30"}, *items)
    assert pve.writes() == []


def test_edits_come_in_the_order_that_their_dependencies_need(pve):
    pve.nodes["pve1"].interfaces["eno2"]["mtu"] = "9000"
    stack = [{"name": "vmbr2", "ports": ["vmbr1.20"]}, {"name": "vmbr1.20"}, {"name": "vmbr1", "ports": ["eno2"]}]
    for order, mtu in ((stack, 9000), (stack[::-1], 1400), (stack, 9000)):
        converge(pve, *({**item, "mtu": mtu} for item in order))
        assert {pve.nodes["pve1"].interfaces[name]["mtu"] for name in names(pve)} == {str(mtu)}
    gone = [{"name": item["name"], "state": "absent"} for item in stack[::-1]]
    pve.add_vm(300, "theirs", net0="virtio,bridge=vmbr2")
    assert converge(pve, *gone) == []
    del pve.vms[300]
    converge(pve, *gone)
    assert names(pve) == set()


def test_what_was_staged_is_reverted_when_proxmox_refuses_the_rest(pve):
    pve.faults.after("^POST ", lambda _: pve.faults.refuse("^POST ", "no"))
    with pytest.raises(KilnError, match="500 no"):
        converge(pve, VLAN, BRIDGE)
    assert pve.nodes["pve1"].staged_interfaces is None


def test_a_revert_spares_an_edit_that_someone_began_meanwhile(pve):
    node = pve.nodes["pve1"]
    pve.faults.after("^POST ", lambda _: node.staged_interfaces.update(vmbr9={"type": "bridge"}))
    pve.faults.after("^POST ", lambda _: pve.faults.refuse("^POST ", "no"))
    with pytest.raises(KilnError, match="500 no"):
        converge(pve, VLAN, BRIDGE)
    assert "vmbr9" in node.staged_interfaces


@pytest.mark.parametrize("killed", [False, True])
def test_a_nic_that_proxmox_adds_to_the_file_is_nobodys_edit(pve, killed):
    pve.nodes["pve1"].nics += ("eno3",)
    bridge = {"name": "vmbr1", "ports": ["eno3"]}
    if killed:
        pve.faults.after(WRITE, die(pve))
        with pytest.raises(KilnError, match="killed"):
            converge(pve, bridge)
        pve.faults.clear()
    converge(pve, bridge)
    assert names(pve) == {"eno3", "vmbr1"}
