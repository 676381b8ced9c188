"""Nothing is changed or deleted that lacks the owner's mark."""

import pytest

from .conftest import connect, web


def clone_by_hand(pve, name):
    connect(pve).api.write("POST", "nodes/pve1/qemu/100/clone", {"newid": 200, "name": name})
    pve.settle()
    return pve.vms[200]


@pytest.mark.parametrize("node", ["pve1", "pve2"])
def test_a_namesake_is_a_clash_and_survives(pve, run, node):
    pve.add_vm(300, "web", node=node, scsi0="local-lvm:1", tags="kiln")
    assert "VM 300 on" in run.error(web())
    assert "set vm_name" in run.error(web())
    assert run(web(state="absent")) == run(web(state="absent", vmid=300)) == {}
    assert pve.writes() == []


def test_a_pinned_id_that_is_taken_is_not_adopted(pve, run):
    pve.add_vm(300, "theirs")
    assert "the VMID 300 belongs to" in run.error(web(vmid=300))
    assert pve.writes() == []


def test_another_owners_vm_survives(pve, run):
    run(web(), owner="theirs")
    pve.requests.clear()
    assert "lacks this cluster's mark" in run.error(web())
    assert (run(web(state="absent")), pve.writes()) == ({}, [])


@pytest.mark.parametrize("name", ["web", "copy"])
def test_a_clone_of_our_vm_is_not_ours_and_keeps_the_seed_that_it_shares(pve, run, name):
    run(web())
    copy = clone_by_hand(pve, name)
    config = dict(copy.config)
    run(web(cores=2, seed={"user_data": "new"}))
    run(web(state="absent"))
    assert (list(pve.vms), copy.config, pve.strays()) == ([200], config, set())
    assert pve.seed(name)["user-data"] == "#cloud-config\n"


def test_nothing_is_created_while_it_may_be_on_an_offline_node(pve, run):
    pve.add_vm(300, "unrelated", node="pve2")
    run(web())
    pve.migrate(pve.vm("web"), "pve2")
    pve.nodes["pve2"].online = False
    assert "it may be VM 100 on pve2, which is offline" in run.error(web())
    assert run(web(name="other"), owner_tag="another") == {"VM": "LIVE"}


def test_a_mark_of_a_newer_format_is_refused(pve, run):
    run(web())
    pve.set(pve.vm("web"), description=pve.vm("web").config["description"].replace('"format":1', '"format":9'))
    assert "upgrade Kiln" in run.error(web())
