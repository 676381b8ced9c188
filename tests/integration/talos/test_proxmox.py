"""The two Proxmox recipes, against the simulator."""

from contextlib import contextmanager

import pytest
import yaml
from sandbox.namespace import Namespace

from tests.integration.talos.lab import TalosLab
from tests.lab.released import released
from tests.standins.proxmox.cluster import Proxmox


@contextmanager
def proxmox_lab(example, folder, nodes, bridges):
    with Namespace() as namespace, TalosLab(example, folder, namespace, disk_device="/dev/sda") as lab:
        pve = lab.enter_context(Proxmox(folder / "pve", nodes=nodes, namespace=namespace, guests=lab.guests))
        for bridge, addresses in bridges.items():
            namespace.add_bridge(bridge, *addresses)
            pve.add_bridge(bridge, bridge_vlan_aware="1")
        for node in nodes:
            lab.set(node, **pve.host_vars(node))
        yield lab, pve


def assert_settled(lab, pve):
    before = pve.writes(), lab.site.events()
    assert lab.run("site").changed == 0
    assert (pve.writes(), lab.site.events()) == before
    assert len(lab.site.nodes("bootstrap")) == 1


@contextmanager
def iso_lab(folder):
    hypervisors, bridges = ("pve-1", "pve-2", "pve-3"), {"vmbr0": ["10.0.10.1/24"], "vmbr1": []}
    with proxmox_lab("examples/proxmox-talos-iso", folder, hypervisors, bridges) as (lab, pve):
        for number in (1, 2, 3):
            lab.site.disks[f"cp-{number}"] = {"/dev/sda": 32 << 30}
            lab.site.disks[f"worker-{number}"] = {"/dev/sda": 64 << 30, "/dev/sdb": 200 << 30}
        yield lab, pve


@pytest.mark.slow
def test_a_cluster_that_the_first_release_installed_is_left_as_it_is(tmp_path):
    with iso_lab(tmp_path) as (lab, pve):
        lab.site.clock_lag = 0  # That release did not allow for any.
        with released(lab.project):
            lab.run("site")
        before = lab.site.events()
        assert "needs a re" not in lab.run("site", cluster_allow_restart=True).text
        assert lab.site.events() == before
        assert_settled(lab, pve)


@pytest.mark.slow
def test_nodes_install_from_the_iso(tmp_path):
    with iso_lab(tmp_path) as (lab, pve):
        lab.site.disks["cp-3"] = {"/dev/sda": 4 << 40, "/dev/sdb": 32 << 30}  # The first is on a passed-through HBA.
        lab.set("worker-2", vm_secure_boot=True)
        lab.run("site")
        assert lab.guests["cp-3"].erased == "/dev/sdb"
        assert [name for name in ("worker-1", "worker-2") if lab.guests[name].image["signed"]] == ["worker-2"]
        nodes = {f"{role}-{number}" for role in ("cp", "worker") for number in (1, 2, 3)}
        assert lab.ready() == set(lab.site.nodes("install")) == nodes
        assert pve.seed("cp-1")["user-data"] == "#cloud-config\n"
        server, worker = pve.vms[802], pve.vms[813]
        assert (server.name, server.node.name, server.config["cpu"].split(",")[0]) == ("cp-2", "pve-2", "x86-64-v2-AES")
        assert {"talos", "control-plane"} <= set(server.config["tags"].split(";"))
        assert "BC:24:11:0A:08:02" in server.config["net0"]
        assert (server.config.get("bios", "seabios"), worker.config["bios"]) == ("seabios", "ovmf")
        assert {"bridge=vmbr1", "tag=20"} <= set(worker.config["net1"].split(","))
        assert "size=200G" in worker.config["scsi1"]
        assert lab.config("worker-3")["machine"]["install"]["diskSelector"] == {"size": f"== {64 << 30}"}
        assert lab.nodes()["worker-3"]["status"]["addresses"] == [{"type": "InternalIP", "address": "10.0.10.23"}]
        assert_settled(lab, pve)

        (lab.guests["cp-2"].disk / "config.yaml").unlink()
        lab.guests.start(lab.guests.machines["cp-2"])
        assert "did not send the cluster's keys" in lab.run("site", "--limit", "cp-2", fails=True).text
        assert lab.site.nodes("install").count("cp-2") == 1


def test_pools_are_cloned_from_a_template_and_boot_from_snippets(tmp_path):
    bridges = {"vmbr0": [], "vmbr1": ["172.16.0.1/24"]}
    with proxmox_lab("examples/proxmox-talos-pools", tmp_path, ("pve-1", "pve-2"), bridges) as (lab, pve):
        pve.add_template(900, "talos", node="pve-1", storage="ceph")
        lab.run("site")
        assert lab.ready() == {"control-1", "web-pve-1-1", "web-pve-1-2", "web-pve-2-1"}
        vm, labels = pve.vms[1120], lab.nodes()["web-pve-2-1"]["metadata"]["labels"]
        assert (vm.node.name, int(vm.config["cores"]), int(vm.config["memory"])) == ("pve-2", 4, 8192)
        assert "snippets/" in vm.config["cicustom"]
        assert (labels["project.io/node-pool"], labels["topology.kubernetes.io/zone"]) == ("web", "pve-2")
        meta = yaml.safe_load(pve.seed(vm.name)["meta-data"])
        assert (meta["hostname"], meta["provider-id"], meta["zone"]) == (vm.name, "proxmox://region-1/1120", "pve-2")
        assert lab.factory.downloads == []
        assert_settled(lab, pve)
