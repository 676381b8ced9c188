"""Kiln changes only what bears this cluster's mark, and deletes only what it is told to."""

import re
import shutil

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError

from .direct import Cluster, contents

FOREIGN_VM = "<domain type='qemu'><name>web</name><memory>65536</memory><os><type>hvm</type></os></domain>"


def define(cluster, command, xml):
    (cluster.folder / "foreign.xml").write_text(xml)
    cluster.hypervisor.virsh(command, cluster.folder / "foreign.xml")


def test_destroy_leaves_the_hypervisor_as_it_found_it(cluster):
    before = contents(cluster.hypervisor)
    cluster.converge(vm_state="running", vm_firmware="uefi", vm_extra_disks={"data": "1G"})
    assert all(contents(cluster.hypervisor))
    cluster.apply("destroy")
    assert contents(cluster.hypervisor) == before
    assert cluster.plan("destroy").batches == {}


@pytest.mark.parametrize(
    ("command", "xml", "message"),
    [
        ("define", FOREIGN_VM, "a VM named web exists that is not this cluster's; choose another name with vm_name"),
        ("net-define", "<network><name>lab</name></network>", "a network lab exists that is not this cluster's"),
    ],
    ids=["vm", "network"],
)
def test_a_foreign_namesake_is_an_error_and_survives(cluster, command, xml, message):
    define(cluster, command, xml)
    before = contents(cluster.hypervisor)
    with pytest.raises(KilnError, match=message):
        cluster.apply()
    cluster.apply("destroy")
    assert contents(cluster.hypervisor) == before


def test_vm_name_steps_around_a_foreign_vm_and_its_pool_and_volume(cluster):
    virsh = cluster.hypervisor.virsh
    define(cluster, "define", FOREIGN_VM)
    virsh("pool-create-as", "lab", "dir", "--target", "/var/lib/libvirt/images/lab", "--build")
    for name in ("web.qcow2", "lab-web.qcow2", "lab-web.root-0.kiln1-000000000000.qcow2"):
        virsh("vol-create-as", "lab", name, "1M")
    before, xml = contents(cluster.hypervisor), virsh("dumpxml", "web")
    cluster.converge(vm_name="lab-web")
    cluster.converge(vm_name="lab-web", vm_state="absent")
    cluster.converge(vm_state="absent")
    cluster.apply("destroy")
    assert (contents(cluster.hypervisor), virsh("dumpxml", "web")) == (before, xml)


def test_a_clone_is_not_ours_and_keeps_what_it_needs(cluster):
    cluster.converge()
    virsh, (root,) = cluster.hypervisor.virsh, cluster.volumes("web.root-*")
    copy = root.with_name(root.name.replace(".qcow2", "-clone.qcow2"))
    shutil.copy(root, copy)
    xml = re.sub("<uuid>.*</uuid>|<mac .*/>|<log .*/>", "", virsh("dumpxml", "web"))
    define(cluster, "define", xml.replace("<name>web<", "<name>clone<").replace(root.name, copy.name))
    before = virsh("dumpxml", "clone")
    assert list(cluster.converge(vm_memory="256M", cluster_prune="clone").run.machines) == ["web"]
    assert "is kept: it is used by" in cluster.apply("destroy").notes
    assert virsh("list", "--all", "--name") == "clone" and virsh("dumpxml", "clone") == before
    virsh("start", "clone")


def test_a_namesake_cluster_shares_the_host(cluster, tmp_path, idle_image):
    cluster.converge()
    before = contents(cluster.hypervisor)
    networks = {"two": {"cidr": "10.2.0.0/24"}}
    second = Cluster(
        tmp_path / "two", cluster.hypervisor, idle_image, {"db": {}}, libvirt_networks=networks, vm_network="two"
    )
    assert list(second.converge(cluster_prune="web").run.machines) == ["db"]
    assert list(cluster.plan().run.machines) == ["web"]
    second.apply("destroy")
    assert contents(cluster.hypervisor) == before
    second.converge()
    cluster.apply("destroy")
    assert second.plan().batches == {}


def test_lost_secrets_stop_the_run_and_destroy_then_needs_the_id(cluster):
    before = contents(cluster.hypervisor)
    secrets = cluster.converge().run.secrets
    shutil.rmtree(cluster.folder / ".kiln")
    for intent in ("converge", "destroy"):
        with pytest.raises(KilnError, match=f"Restore secrets.yml .* confirm=lab/{secrets.id}"):
            cluster.plan(intent, confirm="lab")
    assert cluster.plan(cluster_secrets=secrets.dumps()).batches == {}
    cluster.apply("destroy", confirm=f"lab/{secrets.id}")
    assert contents(cluster.hypervisor) == before


def test_a_vm_that_leaves_the_inventory_stays_until_pruned(cluster):
    cluster.nodes["db"] = {"vm_ip": "192.168.150.6"}
    cluster.converge()
    with pytest.raises(KilnError, match="db: cluster_prune: the node is still in the inventory"):
        cluster.plan(cluster_prune="db")
    del cluster.nodes["db"]
    assert cluster.plan().batches == {} and cluster.plan().run.machines["db"].spec is None
    cluster.nodes["new"] = {"vm_ip": "192.168.150.6"}
    with pytest.raises(KilnError, match=r"new: vm_ip: the VM of db still has 192\.168\.150\.6"):
        cluster.plan()
    del cluster.nodes["new"]
    cluster.converge(cluster_prune="db")
    assert cluster.hypervisor.virsh("list", "--all", "--name") == "web" and cluster.volumes("db.*") == []
    assert "192.168.150.6" not in cluster.hypervisor.virsh("net-dumpxml", "lab")


def test_a_disk_that_leaves_the_inventory_stays_until_pruned_and_let_go(running):
    running.converge(vm_extra_disks={"data": "1G"})
    assert "cluster_prune=web/data" in running.plan().notes and running.plan().batches == {}
    assert running.converge(cluster_prune="web/data").of("web") == {"disk data": "needs a restart"}
    assert running.volumes("web.disk-*")
    running.apply("restart", "web", cluster_prune="web/data")
    assert running.volumes("web.disk-*") == [] and running.plan().changes == {}


def test_a_host_that_is_renamed_keeps_its_vm(cluster):
    cluster.converge()
    identity = cluster.xml("web").findtext("uuid")
    cluster.nodes = {"frontend": {"vm_name": "web", "vm_hostname": "web", **cluster.nodes["web"]}}
    assert cluster.converge().of("frontend") == {"mark": "live"}
    assert cluster.xml("web").findtext("uuid") == identity


def test_adding_a_node_changes_no_other_and_no_secret(cluster):
    secrets = cluster.converge().run.state.read("secrets.yml")
    cluster.nodes = {"a-first": {}, **cluster.nodes}
    planned = cluster.converge()
    assert planned.changes.keys() == {"a-first"} and "images" not in planned.batches
    assert planned.run.state.read("secrets.yml") == secrets


def test_destroy_refuses_the_id_of_another_cluster_than_its_secrets(cluster):
    cluster.converge()
    with pytest.raises(KilnError, match=r"has the id \w+, not 0123456789ab"):
        cluster.plan("destroy", confirm="lab/0123456789ab")


def test_a_mac_outlives_its_line_in_the_inventory(cluster):
    cluster.converge(vm_mac="52:54:00:12:34:56")
    planned = cluster.plan()
    assert (planned.batches, planned.changes) == ({}, {})
