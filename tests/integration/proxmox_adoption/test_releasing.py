"""The marks come off, and all keeps running."""

import itertools
from copy import deepcopy

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent

from tests.integration.proxmox.direct import Cluster
from tests.integration.proxmox_modules.test_faults import WRITE, die

from .conftest import state

BRIDGES = {"eno2.20": {}, "vmbr20": {"ports": ["eno2.20"], "cidr": "10.20.0.1/24", "mtu": 1400}}


@pytest.fixture
def ours(tmp_path, pve):
    """VMs that Kiln made, on a bridge that it made."""
    pve.add_template(900, "base", storage="ceph")
    web = {"vm_extra_disks": {"data": "1G"}, "vm_devices": {"key": {"usb": "stick"}}, "vm_tags": ["a"]}
    db = {"vm_image": {"template": "base"}, "vm_description": "Mine.", "proxmox_seed": "snippets"}
    cluster = Cluster(tmp_path, pve, {"web": web, "db": db}, vm_bridge="vmbr20", proxmox_bridges=BRIDGES)
    cluster.converge()
    return cluster


def everything(pve):
    node = pve.nodes["pve1"]
    return deepcopy(
        ({n: vm.config for n, vm in pve.vms.items()}, node.interfaces, node.staged_interfaces, pve.volumes())
    )


def test_an_adopted_vm_is_as_it_was(pve, terraform, cluster, web):
    terraform.bpg_imported(102, "plain", tags=None)
    before = everything(pve)
    for _ in range(2):
        cluster.adopt("*")
        assert everything(pve) != before
        cluster.apply("release")
        assert (everything(pve), web.starts, cluster.plan("release").batches) == (before, 1, {})


def test_destroy_deletes_nothing_that_released_vms_use(pve, ours):
    states, interfaces = [state(vm) for vm in pve.vms.values()], deepcopy(pve.nodes["pve1"].interfaces)
    ours.apply("release")
    released = everything(pve)
    assert [state(vm) for vm in pve.vms.values()] == states
    assert (pve.vm("web").config["tags"], pve.vm("db").config["description"]) == ("a", "Mine.")
    assert released[1] == {name: {k: v for k, v in of.items() if k != "comments"} for name, of in interfaces.items()}

    ours.nodes = {"nobody": {}}
    assert "kept for other VMs" in ours.apply("destroy").notes
    assert everything(pve) == released


def test_a_released_vm_on_an_offline_node_keeps_its_seed(pve, tmp_path):
    cluster = Cluster(tmp_path, pve, {"web": {}}, proxmox_file_storage="nfs", vm_storage="ceph")
    cluster.converge()
    cluster.apply("release")
    pve.migrate(pve.vm("web"), "pve2")
    pve.nodes["pve2"].online = False
    before = pve.volumes()
    assert (cluster.apply("destroy").batches, pve.volumes()) == ({}, before)


def test_what_kiln_made_is_adopted_again_with_the_same_inventory(pve, ours):
    ours.replace("web")
    ours.apply("release")
    states, data = [state(vm) for vm in pve.vms.values()], pve.vm("web").disk("scsi1")
    with pytest.raises(KilnError, match="take it over with the playbook adopt"):
        ours.plan()
    assert not any(ours.apply(Intent.ADOPT).differences.values())
    assert (ours.plan().batches, [state(vm) for vm in pve.vms.values()]) == ({}, states)
    with pytest.raises(KilnError, match="it exists and lacks this cluster's mark"):
        ours.plan(proxmox_bridges=BRIDGES | {"eno2.20": {"mtu": 1450}})

    for name in ours.nodes:
        ours.replace(name)
    assert (pve.vm("web").disk("scsi1"), pve.strays()) == (data, set())
    ours.apply("destroy")
    assert (list(pve.vms), pve.strays(), "vmbr20" in pve.nodes["pve1"].interfaces) == ([900], set(), True)


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "reply lost"])
def test_a_fault_after_each_write_of_a_release(pve, ours, killed):
    marked = everything(pve)
    ours.apply("release")
    expected = everything(pve)
    for writes in itertools.count():
        configs, pve.nodes["pve1"].interfaces, *_ = deepcopy(marked)
        for vmid, config in configs.items():
            pve.vms[vmid].config = config
        fault = pve.faults.after(WRITE, die(pve), skip=writes) if killed else pve.faults.lose_reply(WRITE, skip=writes)
        try:
            ours.apply("release")
        except KilnError:
            assert killed
            pve.faults.clear()
            ours.apply("release")
        assert everything(pve) == expected, f"after write {writes + 1}"
        if not fault.fired:
            break
    assert writes == 5
