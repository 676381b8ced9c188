"""One Talos server grows into three behind a VIP. The tests share one cluster, and run in order."""

import pytest

from tests.integration.talos.lab import TalosLab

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


def test_two_more_servers_and_a_vip_are_an_inventory_edit(lab):
    set_servers(lab, 3)
    lab.run("site", talos_version="v1.12.9")
    assert lab.members() == ["cp-1", "cp-2", "cp-3"]
    assert lab.guests["cp-3"].image["version"] == "v1.12.6"
    assert lab.site.events("bootstrap", "reboot") == [("cp-1", "bootstrap")]
    assert "192.168.160.10" in lab.kubectl("config", "view")
    assert lab.canary_lives()
