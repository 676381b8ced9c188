"""Adopting VMs that Terraform made, and all that Kiln does with them afterwards."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError

from .direct import call, contents
from .takeover import unmarked
from .terraform import element, mac_of

GIB = 2**30
SHAPES = {
    "old": {"address": "192.168.160.10", "user_data": {}, "cpus": 2, "disk": 10**9, "data_disks": [GIB]},
    "new": {"version": "0.9", "user_data": {}, "data_disks": [GIB]},
    "flatcar": {"ignition": {"ignition": {"version": "3.3.0"}}, "by_path": True, "data_disks": [GIB]},
}
slow = pytest.mark.slow


def sources(cluster, name, *flags):
    return [
        (source.get("file") or source.get("volume")).rpartition("/")[2]
        for source in cluster.xml(name, *flags).iterfind("devices/disk/source")
    ]


def test_adopting_writes_the_mark_and_then_nothing_is_left_to_do(takeover):
    hypervisor = takeover.hypervisor
    for name, shape in SHAPES.items():
        takeover.terraform.domain(name, **shape)
    takeover.terraform.domain("stopped", running=False)
    before = unmarked(hypervisor)
    takeover.discover("*")
    with pytest.raises(KilnError, match="choose another name with vm_name, or take it over with the playbook adopt"):
        takeover.plan()

    adopted = takeover.apply("adopt")
    assert list(adopted.batches) == ["domains"] and not any(adopted.differences.values())
    assert takeover.others("*") == {}
    planned = takeover.plan()
    assert (planned.batches, planned.changes, planned.notes) == ({}, {}, "")
    planned.run.remember(facts={"rewritten": "yes"})
    takeover.record = planned.run.record
    assert takeover.apply("record").batches
    assert unmarked(hypervisor) == before

    for name in SHAPES:
        hypervisor.virsh("destroy", name)
        hypervisor.virsh("start", name)
    assert takeover.plan().changes == {}

    takeover.apply("destroy")
    assert takeover.files() == ["base.qcow2"] and contents(hypervisor)[:3] == [[], ["k8snet"], ["terraform"]]
    assert takeover.plan("destroy").batches == {}


@pytest.mark.parametrize("name", ["old", pytest.param("new", marks=slow), pytest.param("flatcar", marks=slow)])
def test_an_adopted_vm_is_resized_extended_pruned_and_replaced(takeover, name):
    virsh = takeover.hypervisor.virsh
    takeover.terraform.domain(name, **SHAPES[name])
    takeover.take(name)
    node, boot, (root, data, *seed) = takeover.nodes[name], virsh("domid", name), sources(takeover, name)

    node["vm_disk"], node["vm_extra_disks"]["vdb"]["size"] = "2G", "3G"
    node["vm_extra_disks"]["logs"] = {"size": "1G"}
    assert set(takeover.converge().of(name).values()) == {"live"}
    assert [virsh("domblkinfo", name, disk).split()[1] for disk in ("vda", "vdb")] == [str(2 * GIB), str(3 * GIB)]
    assert len(sources(takeover, name)) == 3 + len(seed) and virsh("domid", name) == boot

    node |= {"vm_cpus": 3, "vm_memory": "256M"}
    node["vm_nics"]["second"] = {"network": "k8snet", "ip": "none"}
    node["vm_extra_disks"]["fast"] = {"size": "1G", "bus": "scsi"}
    changes = takeover.converge().of(name)
    assert [changes[field] for field in ("cpus", "memory", "disk fast")] == ["needs a restart"] * 3
    takeover.apply("restart", name)
    live = takeover.xml(name)
    assert (live.findtext("vcpu"), live.findtext("memory"), len(live.findall("*/interface"))) == ("3", "262144", 2)
    assert live.find("devices/controller[@type='scsi']").get("model") == "virtio-scsi"
    assert {root, data, *seed} < set(sources(takeover, name)) and takeover.plan().changes == {}

    del node["vm_extra_disks"]["logs"], node["vm_extra_disks"]["fast"], node["vm_nics"]["second"]
    takeover.converge(vm_state="stopped", cluster_prune=f"{name}/logs,{name}/fast")
    takeover.apply("stage", name)
    assert root in sources(takeover, name)
    takeover.apply("rebuild", name, cluster_prune=f"{name}/logs,{name}/fast")
    live = takeover.xml(name)
    new_root, kept, *new_seed = sources(takeover, name)
    assert takeover.files() == sorted(["base.qcow2", data, new_root]) and kept == data and ".root-1." in new_root
    assert live.findtext("devices/disk/backingStore/format[@type='qcow2']") is not None
    assert [mac.get("address") for mac in live.iterfind("*/interface/mac")] == [mac_of(name)]
    first_boot = [*new_seed, *(entry.get("file") for entry in live.iterfind("sysinfo/entry"))]
    assert first_boot and all(".seed-1." in file for file in first_boot) and live.find("{*}commandline") is None
    planned = takeover.plan()
    assert (planned.batches, planned.changes) == ({}, {})

    takeover.apply("destroy")
    assert takeover.files() == ["base.qcow2"] and contents(takeover.hypervisor)[2] == ["terraform"]


def test_adopted_devices_go_only_when_asked_and_are_then_forgotten(takeover):
    terraform, virsh = takeover.terraform, takeover.hypervisor.virsh
    terraform.domain("web", data_disks=[GIB], networks=["k8snet"] * 2)
    takeover.take("web")
    node = takeover.nodes["web"]
    with pytest.raises(KilnError, match="cannot shrink"):
        takeover.nodes["web"] = node | {"vm_disk": "512M"}
        takeover.plan()
    takeover.nodes["web"] = node
    del node["vm_extra_disks"], node["vm_nics"]["nic1"]
    planned = takeover.converge()
    assert planned.of("web") == {"nic nic1": "needs a restart", "mark": "live"}
    assert "cluster_prune=web/vdb" in planned.notes
    takeover.converge(cluster_prune="web/vdb")
    assert "web-data0.qcow2" in takeover.files()
    takeover.apply("restart", "web", cluster_prune="web/vdb")
    assert takeover.files() == ["base.qcow2", "web.qcow2"] and takeover.plan().batches == {}

    virsh("attach-disk", "web", terraform.volume("web-data0.qcow2", GIB), "vdb", "--config", "--subdriver=qcow2")
    virsh("attach-interface", "web", "network", "k8snet", "--mac", mac_of("web", 1), "--config")
    assert takeover.plan(cluster_prune="web/vdb").batches == {}
    takeover.apply("destroy")
    assert takeover.files() == ["base.qcow2", "web-data0.qcow2"]


def test_what_others_use_is_never_deleted(takeover):
    terraform, virsh = takeover.terraform, takeover.hypervisor.virsh
    seed = terraform.seed("common", {})
    for name in ("a", "b", "c"):
        terraform.domain(name, seed=seed, data_disks=[GIB], running=False)
    takeover.take("a", "b", "c")
    takeover.apply("rebuild", "c")
    assert "common-init.iso" in takeover.files() and "c.qcow2" not in takeover.files()

    def borrow(root):
        root.find("devices/disk/source").set("volume", "a-data0.qcow2")

    terraform.domain("stranger", running=False, xslt=borrow)
    terraform.volume("linked.qcow2", GIB, base=f"{terraform.folder}/b.qcow2")
    notes = takeover.apply("destroy").notes
    assert "a-data0.qcow2 is kept: it is used by VM stranger" in notes and "b.qcow2 is kept: it is used by vol" in notes
    assert takeover.files() == ["a-data0.qcow2", "b.qcow2", "base.qcow2", "linked.qcow2", "stranger.qcow2"]

    virsh("start", "stranger")
    deletion = {"pool": "terraform", "name": "a-data0.qcow2", "state": "absent", "despite": ["stranger"]}
    assert "it is used by VM stranger" in call(takeover.hypervisor, "libvirt_overlay_volume", **deletion)["msg"]


@pytest.mark.parametrize("step", ["old disks", pytest.param("adopted domains", marks=slow)])
def test_a_killed_replace_and_a_killed_destroy_are_finished(takeover, step):
    for name in ("a", "b"):
        takeover.terraform.domain(name, user_data={}, data_disks=[GIB])
    takeover.take("*")
    takeover.apply("rebuild", "a", until=step)
    takeover.converge()
    assert not {"a.qcow2", "a-init.iso"} & set(takeover.files())
    takeover.terraform.volume("a.qcow2", GIB)
    takeover.apply("destroy", until=step)
    takeover.apply("destroy")
    assert takeover.files() == ["a.qcow2", "base.qcow2"] and contents(takeover.hypervisor)[0] == []


def test_an_inventory_by_hand_is_matched_and_its_differences_are_shown(takeover):
    takeover.terraform.domain("web", data_disks=[GIB, 2 * GIB, 2 * GIB], running=False)
    before = unmarked(takeover.hypervisor)
    node = takeover.nodes["web"] = {"vm_state": "stopped", "vm_memory": "256M", "vm_disk": "1G", "vm_cpus": 1}
    node["vm_extra_disks"] = {"data": "2G"}
    with pytest.raises(KilnError, match=r"vm_extra_disks.data could be any or none of its disks vdb \(1G\), vdc"):
        takeover.plan("adopt")
    node["vm_extra_disks"] = {"data": "1G", "vdd": "2G"}
    adopted = takeover.apply("adopt")
    assert "the disk vdc is not in vm_extra_disks" in adopted.notes and unmarked(takeover.hypervisor) == before
    assert "memory: 128M -> 256M (live)" in map(str, adopted.differences["web"])
    assert takeover.converge().changes["web"] == adopted.differences["web"]
    assert sources(takeover, "web") == ["web.qcow2", *(f"web-data{index}.qcow2" for index in range(3))]
    assert takeover.xml("web").find("devices/disk/serial") is None
    takeover.apply("destroy")
    assert takeover.files() == ["base.qcow2", "web-data1.qcow2"]


@slow
def test_a_root_disk_outside_any_pool_is_left_alone(takeover):
    outside = "/var/lib/libvirt/images/alone.img"
    takeover.hypervisor.run("truncate", "--size=1G", outside)

    def move_root(root):
        disk = root.find("devices/disk")
        disk.find("source").set("file", outside)
        disk.find("driver").set("type", "raw")
        root.find("os").append(element("kernel", "/nonexistent/vmlinuz"))

    takeover.terraform.domain("web", by_path=True, running=False, xslt=move_root)
    takeover.take("web")
    assert takeover.nodes["web"]["vm_disk"] == "1G" and takeover.plan().batches == {}
    takeover.nodes["web"] |= {"vm_image": {"volume": "terraform/base.qcow2"}, "vm_state": "running"}
    takeover.apply("rebuild", "web")
    assert "alone.img" not in sources(takeover, "web")
    takeover.apply("destroy")
    assert takeover.hypervisor.path(outside).exists()


def test_a_new_node_may_not_take_an_address_that_the_network_reserves(takeover):
    takeover.terraform.domain("stranger", address="192.168.160.10", running=False)
    takeover.nodes["web"] = {"vm_ip": "192.168.160.10/24", "vm_image": {"volume": "terraform/base.qcow2"}}
    with pytest.raises(KilnError, match=r"web: vm_ip: the network k8snet reserves 192\.168\.160\.10 for stranger"):
        takeover.plan()
    takeover.nodes["web"]["vm_ip"] = "192.168.160.11/24"
    assert "vm_gateway: is not set, so the guest cannot leave k8snet" in takeover.plan().warnings
    assert "vm_gateway" not in takeover.plan(vm_gateway="192.168.160.1").warnings
    takeover.vars["libvirt_networks"] = {"k8snet": {"cidr": "192.168.160.0/24"}}
    takeover.nodes.clear()
    takeover.discover("stranger")
    with pytest.raises(KilnError, match=r"libvirt_networks\.k8snet: the network is not as Kiln would make it"):
        takeover.plan("adopt")
