"""One Talos server grows into three behind a VIP. The tests share one cluster, and run in order."""

import pytest
import yaml

from tests.integration.talos.lab import TalosLab
from tests.lab.project import Project

pytestmark = pytest.mark.slow


def set_servers(lab, count):
    servers = {f"cp-{number}": {"vm_ip": f"192.168.160.1{number}"} for number in range(1, count + 1)}
    hypervisors = {"local": {"ansible_connection": "local"}}
    lab.project.write(
        "inventory/hosts.yml", {"libvirt_hosts": {"hosts": hypervisors}, "control_plane": {"hosts": servers}}
    )


@pytest.fixture(scope="module")
def lab(hypervisor, tmp_path_factory):
    with TalosLab("examples/libvirt-talos", tmp_path_factory.mktemp("talos"), hypervisor) as lab:
        set_servers(lab, 1)
        lab.watch(hypervisor).run("site", cluster_vip=None)
        lab.write_canary()
        yield lab


def test_a_sole_server_gets_a_new_extension_by_upgrade_after_a_snapshot(lab):
    before = lab.guests["cp-1"].image["schematic"]
    lab.project.vars["talos_extensions__more"] = "btrfs"
    result = lab.run("upgrade", cluster_vip=None)
    assert "the Kubernetes API is down while" in result.text
    assert lab.site.events("snapshot", "upgrade") == [("cp-1", "snapshot"), ("cp-1", "upgrade")]
    assert lab.guests["cp-1"].image["schematic"] in lab.factory.schematics - {before}


def test_a_new_talos_alone_leaves_the_manifests_and_patches_that_need_an_upgrade_get_it(lab):
    lab.run("upgrade", cluster_vip=None, talos_version="v1.12.7")
    assert lab.site.nodes("manifests") == []

    lab.project.vars["talos_version"] = "v1.12.7"
    install = {"extraKernelArgs": ["quiet"], "grubUseUKICmdline": False}
    cluster = {"proxy": {"mode": "ipvs"}, "scheduler": {"image": "mirror.test:5000/kube-scheduler:v1.34.1"}}
    lab.project.vars["talos_patches__later"] = {"machine": {"install": install}, "cluster": cluster}
    assert lab.run("site", cluster_vip=None).text.count("the new settings (run the playbook upgrade)") == 2
    lab.run("upgrade", cluster_vip=None)
    assert (lab.guests["cp-1"].image["kernel_args"], lab.site.nodes("manifests")) == (["quiet"], ["cp-1"])
    settled = lab.run("site", cluster_vip=None)
    assert (settled.changed, "run the playbook upgrade" in settled.text) == (0, False)
    del lab.project.vars["talos_patches__later"]


def test_two_more_servers_and_a_vip_are_an_inventory_edit(lab):
    set_servers(lab, 3)
    lab.run("site", talos_version="v1.12.9")
    assert lab.members() == ["cp-1", "cp-2", "cp-3"]
    assert lab.guests["cp-3"].image["version"] == "v1.12.7"
    assert lab.site.events("bootstrap", "reboot") == [("cp-1", "bootstrap")]
    assert "192.168.160.10" in lab.kubectl("config", "view")
    assert lab.canary_lives()


def test_without_a_vip_or_discovery_the_first_server_is_replaced_and_joins_through_a_peer(lab):
    undiscovered = {"cluster": {"discovery": {"enabled": False}}}
    lab.run("replace", "--limit", "cp-1", cluster_vip=None, talos_patches__own=undiscovered, cluster_ready_timeout=90)
    assert lab.config("cp-1")["cluster"]["controlPlane"]["endpoint"] == "https://192.168.160.12:6443"
    assert lab.site.events("leave", "shutdown") == [("cp-1", "leave"), ("cp-1", "shutdown")]
    assert lab.members() == ["cp-1", "cp-2", "cp-3"]


def test_a_second_cluster_from_the_same_secrets_is_refused(lab, tmp_path):
    bundle = yaml.safe_load((lab.project.state / "secrets.yml").read_text())["sections"]["talos"]
    hosts = {
        "libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}},
        "control_plane": {"hosts": {"twin-1": {"vm_ip": "192.168.160.31/24"}}},
    }
    twin = Project(tmp_path, lab.namespace, hosts, cluster_name="twin", cluster_distribution="talos")
    twin.vars |= {"talos_secrets": bundle, "talos_factory_url": lab.factory.url, "vm_network": "talos"}
    result = twin.run("site", fails=True, cluster_endpoint="192.168.160.10")
    assert "a cluster with these secrets is running at https://192.168.160.10:6443" in result.text
    assert "twin-1" not in lab.guests

    assert "run with the same secrets, cp-1 (192.168.160.11)" in twin.run("site", fails=True).text
    assert lab.site.nodes("bootstrap") == ["cp-1"]
