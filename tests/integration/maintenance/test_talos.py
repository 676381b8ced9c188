"""The same jobs on Talos, with one server. The tests share one cluster, and run in order."""

import pytest

from tests.integration.talos.lab import TalosLab

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(hypervisor, tmp_path_factory):
    with TalosLab("examples/libvirt-talos", tmp_path_factory.mktemp("talos"), hypervisor) as lab:
        hosts = {
            "libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}},
            "control_plane": {"hosts": {"cp-1": {"vm_ip": "192.168.160.11"}}},
            "workers": {"hosts": {"worker-1": {"vm_ip": "192.168.160.21"}}},
        }
        lab.project.write("inventory/hosts.yml", hosts)
        lab.project.vars["cluster_vip"] = None
        lab.watch(hypervisor).run("site")
        lab.write_canary()
        yield lab


@pytest.fixture
def lab(built):
    yield built
    assert built.canary_lives() and built.ready() == {"cp-1", "worker-1"}


def test_dns_and_routes_are_live_and_what_cuts_kiln_off_is_never_stored(lab):
    routes = [{"to": "10.7.0.0/16", "via": "192.168.160.7"}]
    lab.set("worker-1", vm_dns=["192.168.160.53"], vm_routes=routes)
    assert "needs a re" not in lab.run("site").text
    stored = lab.guests["worker-1"].config
    assert "192.168.160.53" in stored and "10.7.0.0/16" in stored

    astray = [{"to": "192.168.160.1/32", "via": "192.168.160.99"}]
    assert "Talos takes them back" in lab.run("site", "--limit", "worker-1", vm_routes=astray, fails=True).text
    assert lab.guests["worker-1"].config == stored
    assert lab.run("site").changed == 0


def test_update_points_to_upgrade_and_the_cluster_stops_and_starts(lab):
    assert "run upgrade" in lab.run("update", fails=True).text
    lab.run("stop")
    assert lab.site.nodes("shutdown") == ["worker-1", "cp-1"] and lab.namespace.virsh("list", "--name") == ""
    lab.run("start")


def test_the_only_server_is_replaced(lab):
    disk = lab.guests.disk("cp-1")
    lab.run("replace", "--limit", "cp-1")
    assert lab.guests.disk("cp-1") != disk and lab.site.nodes("recover") == ["cp-1"]
    assert not lab.nodes()["cp-1"]["spec"].get("unschedulable")
