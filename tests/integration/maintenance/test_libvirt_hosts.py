"""Power, images and a dead host, on real libvirt."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.summary import summarise

from tests.integration.maintenance.hosts import LibvirtPair
from tests.lab.files import FileServer


@pytest.fixture
def pair(tmp_path, idle_image):
    with LibvirtPair(tmp_path, idle_image, {"web": {"vm_hypervisor": "hv1"}, "db": {"vm_hypervisor": "hv2"}}) as pair:
        yield pair


def test_stop_outlasts_site_and_the_hosts_reboot_until_start(pair):
    pair.nodes["off"] = {"vm_state": "stopped"}
    pair.site()
    assert pair.homes("off", "--all", "--autostart") == []
    assert pair.roll("stop") == "stop web, db"
    assert "kiln.cluster.start" in summarise(pair.site())
    assert pair.homes("web") == pair.homes("web", "--all", "--autostart") == [] and pair.roll("stop") == ""

    pair.daemons["hv2"].virsh("start", "db")  # Which is asking.
    pair.site()
    assert pair.homes("db", "--autostart") == ["hv2"] and pair.homes("web") == []
    pair.roll("start")
    assert pair.homes("web", "--autostart") == ["hv1"] and pair.homes("off") == []
    assert pair.is_settled() and pair.roll("start") == ""


def test_an_abandoned_hosts_vms_are_built_elsewhere_and_stopped_when_it_returns(pair):
    pair.site()
    two = pair.daemons["hv2"]
    with pytest.raises(KilnError, match="hv2 answers"):
        pair.site(operation="abandon", cluster_abandon="hv2")
    two.kill_daemon()
    assert pair.site().machines["db"].hypervisor is None
    with pytest.raises(KilnError, match="through the playbook abandon"):
        pair.site(cluster_abandon="hv2")

    rebuilt = pair.site(operation="abandon", cluster_abandon="hv2")
    assert rebuilt.machines["db"].hypervisor == "hv1" and pair.survey().secrets.host_key("db").public not in (
        rebuilt.state.read("known_hosts")
    )
    assert pair.is_settled() and pair.site().unobserved == {}

    two.start_daemon()
    assert "db@hv2 is an old VM" in summarise(pair.site())
    assert pair.homes("db") == pair.homes("db", "--all", "--autostart") == ["hv1"] and pair.is_settled()
    pair.site(cluster_prune="db@hv2")
    assert pair.homes("db", "--all") == ["hv1"] and not [name for name in pair.files("hv2") if name.startswith("db")]
    pair.site()
    assert pair.pending() == {"db": ["vm_hypervisor"]}


def test_replace_takes_a_newer_build_when_asked_and_the_old_base_goes_with_its_last_disk(pair, idle_image):
    served = pair.folder / "served"
    pair.nodes["db"]["vm_hypervisor"] = "hv1"

    def base_of(vm):
        return pair.xml("hv1", vm).find("devices/disk/backingStore/source").get("file")

    with FileServer(served, pair.daemons["hv1"]) as server:
        pair.vars["vm_image"] = {"url": server.add("latest.qcow2", idle_image)}
        pair.site()
        old = base_of("web")
        pair.daemons["hv1"].run("qemu-io", "-c", "write -P 9 64k 4k", served / "latest.qcow2")
        pair.replace("web")
        assert base_of("web") == old
        pair.replace("web", cluster_refresh_images=True)
    assert base_of("web") != old == base_of("db") and pair.is_settled()
    pair.replace("db")
    assert base_of("db") == base_of("web") and sum(".base-" in name for name in pair.files("hv1")) == 2
