"""What a plan refuses for the sake of a cluster that has been founded."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Record

from .direct import Cluster


@pytest.fixture(scope="module")
def founded(tmp_path_factory, hypervisor, idle_image):
    servers = {name: {"vm_ip": f"192.168.150.1{index}"} for index, name in enumerate("abc")}
    cluster = Cluster(tmp_path_factory.mktemp("founded"), hypervisor, idle_image, servers, vm_state="running")
    cluster.group, cluster.record = "control_plane", Record(1, True, {"distribution": "talos"})
    cluster.vars["vm_extra_disks"] = {"data": "1G"}
    cluster.converge()
    # From here on, only the marks tell of the founding.
    cluster.record = Record()
    return cluster


def edited(cluster, monkeypatch, **edits):
    monkeypatch.setattr(cluster, "nodes", {name: node | edits.get(name, {}) for name, node in cluster.nodes.items()})
    return cluster


def test_one_server_or_all_may_stop_but_not_most(founded, monkeypatch):
    stopped = {"vm_state": "stopped"}
    assert founded.plan(**stopped).changes.keys() == {"a", "b", "c"}
    assert edited(founded, monkeypatch, a=stopped).plan().changes.keys() == {"a"}
    with pytest.raises(KilnError, match="a, b: vm_state: c alone would lose etcd's quorum"):
        edited(founded, monkeypatch, b=stopped).plan()


def test_the_distribution_cannot_change(founded):
    with pytest.raises(KilnError, match="lab is a talos cluster, which cannot change"):
        founded.plan(cluster_distribution="k3s")


def test_a_members_role_cannot_change(founded, monkeypatch):
    monkeypatch.setattr(founded, "group", "workers")
    with pytest.raises(KilnError, match="role: control_plane -> worker is refused"):
        founded.plan()


def test_a_member_is_not_deleted_without_its_distribution(founded, monkeypatch):
    with pytest.raises(KilnError, match="a: vm_state: the node is a member of a Kubernetes cluster"):
        edited(founded, monkeypatch, a={"vm_state": "absent"}).plan()


def test_staging_refuses_what_the_rebuild_would(founded, monkeypatch):
    assert "seeds" in founded.plan("stage", "a", vm_disk="512M").batches
    with pytest.raises(KilnError, match="a disk cannot shrink"):
        founded.plan("stage", "a", vm_extra_disks={"data": "512M"})
    swapped = edited(founded, monkeypatch, a={"vm_ip": "192.168.150.11"}, b={"vm_ip": "192.168.150.10"})
    with pytest.raises(KilnError, match="a: vm_ip: the VM of b still has"):
        swapped.plan("stage", "a")
