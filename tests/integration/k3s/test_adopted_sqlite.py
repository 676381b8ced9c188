"""k3sup's single server on SQLite, and an agent from an early k3s-ansible, from their adoption to their end."""

import json
import shutil
import tarfile

import pytest

from tests.integration.k3s import installers
from tests.integration.k3s.installers import SERVER, UNITS, made_elsewhere

NODES = ("server-1", "agent-1")
ASIDE = "/etc/rancher/k3s/before-kiln"
# Kiln syncs before each file that it puts in place, so these are all the states in which a reboot could find the node.
RECORDING_SYNC = """\
#!/bin/sh
moment=/srv/moments/$(date +%s%N)
mkdir -p $moment/etc/rancher $moment/etc/systemd/system
cp -a /etc/rancher/k3s $moment/etc/rancher
cp -a /etc/systemd/system/k3s-node* $moment/etc/systemd/system
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with made_elsewhere(tmp_path_factory.mktemp("sqlite"), *NODES) as cluster:
        cluster.install("server-1", installers.k3sup_install(cluster.address("server-1"), "--disable", "servicelb"))
        url, token = cluster.url("server-1"), cluster.read("server-1", f"{SERVER}/token")
        more = {
            "/etc/rancher/k3s/config.yaml": "kubelet-arg: [v=1]\n",
            "/etc/rancher/k3s/config.yaml.d/90-late.yaml": "kubelet-arg+: [max-pods=50]\n",
            f"{UNITS}/k3s-node.service.d/more.conf": "[Service]\nEnvironment=MORE=--debug\nNice=1\n",
        }
        cluster.install("agent-1", installers.early_k3s_ansible_agent(url, token, "--kubelet-arg v=3 $MORE"), more)
        cluster.guests["agent-1"].run("cat >/usr/local/bin/sync; chmod +x /usr/local/bin/sync", input=RECORDING_SYNC)
        cluster.discover()
        yield cluster


def databases(cluster):
    return set(cluster.guests["server-1"].run(f"ls {SERVER}/db").split()) & {"etcd", "state.db"}


def restarted(cluster):
    """What the agent then runs with, but for how it joins and the name and address that it had anyway."""
    cluster.guests["agent-1"].run("systemctl daemon-reload; systemctl reset-failed; systemctl restart k3s-node")
    settings = cluster.settings_at_start("agent-1")
    assert settings.pop("node-name", ["agent-1"]) == ["agent-1"]
    assert settings.pop("node-ip", None) in (None, [cluster.address("agent-1")])
    return settings


def test_nothing_restarts_and_site_has_nothing_to_do(cluster):
    before = cluster.vitals()
    with cluster.answering_throughout("server-1"):
        assert "They match the inventory" in cluster.run("adopt", confirm="lab").text
        site = cluster.run("site", cluster_allow_restart=True)
    assert site.changed == 0 and "needs a re" not in site.text
    assert cluster.vitals() == before
    assert cluster.ready_nodes() == set(NODES) and databases(cluster) == {"state.db"}
    assert "--kubelet-arg v=3" in cluster.read("agent-1", f"{ASIDE}{UNITS}/k3s-node.service")


@pytest.mark.slow
def test_a_reboot_at_any_moment_finds_the_same_settings_and_adopt_goes_on_from_there(cluster):
    agent, wanted = cluster.guests["agent-1"], cluster.settings_at_start("agent-1")
    assert (wanted["kubelet-arg"], wanted["debug"]) == (["v=1", "max-pods=50", "v=3"], ["true"])
    agent.run("sync; rm /usr/local/bin/sync")
    moments = agent.run("ls -d /srv/moments/*").split()
    assert len(moments) > 10

    def go_to(moment):
        agent.run(f"rm -r /etc/rancher/k3s {UNITS}/k3s-node*; cp -r {moment}/etc /")

    for moment in moments:
        go_to(moment)
        assert restarted(cluster) == wanted, moment
    cluster.run("release", confirm="lab")
    go_to(moments[-6])
    assert "kiln-adopting" in agent.run(f"ls {UNITS}/k3s-node.service.d") and restarted(cluster) == wanted
    cluster.run("adopt", confirm="lab")
    assert "kiln-adopting" not in agent.run(f"ls /etc/rancher/k3s {UNITS}/k3s-node.service.d")
    assert "--kubelet-arg v=3" in cluster.read("agent-1", f"{ASIDE}{UNITS}/k3s-node.service")
    assert restarted(cluster) == wanted and agent.run("systemctl show -p Nice k3s-node") == "Nice=1"


@pytest.mark.slow
def test_a_change_is_reported_and_no_old_argument_beats_it(cluster):
    before = cluster.vitals()
    cluster.write("found/host_vars/agent-1/change.yml", {"k3s_config": {"kubelet-arg": ["v=4"]}})
    assert "needs a restart" in cluster.run("site").text and cluster.vitals() == before
    cluster.run("site", cluster_allow_restart=True)
    settings = cluster.settings_at_start("agent-1")
    assert (settings["kubelet-arg"], settings.get("debug")) == (["v=4"], None)


@pytest.mark.slow
def test_sqlite_is_backed_up_restored_and_moved_to_etcd(cluster):
    with cluster.keeping_data():
        cluster.run("backup")
        cluster.kubectl("create", "configmap", "too-late")
        cluster.run("restore", confirm="lab")
    assert "too-late" not in cluster.kubectl("get", "configmaps") and databases(cluster) == {"state.db"}

    cluster.vars["k3s_datastore"] = "etcd"
    assert "to move from SQLite to etcd" in cluster.run("site").text
    cluster.guests["server-1"].run("systemctl restart k3s")
    assert databases(cluster) == {"state.db"}
    with cluster.keeping_data():
        killed = cluster.start("site", cluster_allow_restart=True)
        join = cluster.guests["server-1"].path("/etc/rancher/k3s/config.yaml.d/10-kiln-join.yaml")
        installers.wait_for(lambda: "cluster-init" in join.read_text(), "the move to begin", seconds=180)
        killed.kill()
        with tarfile.open(*cluster.state.glob("backups/*-before-restart.tar.gz")) as archive:
            assert json.load(archive.extractfile("backup.json"))["format"] == 2 and "state.db" in archive.getnames()
        cluster.run("site", cluster_allow_restart=True)
    assert databases(cluster) == {"etcd"} and cluster.etcd_members("server-1").keys() == {"server-1"}
    assert cluster.ready_nodes() == set(NODES) and "cluster-init" not in join.read_text()


@pytest.mark.slow
def test_a_plain_snapshot_outlives_the_cluster_and_its_secrets(cluster):
    server, snapshot = cluster.guests["server-1"], cluster.folder / "snapshot"
    token = cluster.read("server-1", f"{SERVER}/token")
    with cluster.keeping_data():
        server.run("k3s etcd-snapshot save")
        shutil.copy(*server.path(f"{SERVER}/db/snapshots").iterdir(), snapshot)
        cluster.run("destroy", confirm="lab")
        shutil.rmtree(cluster.state)
        refused = cluster.run("restore", confirm="lab", cluster_backup=snapshot, k3s_token="wrong", fails=True)
        assert "taken with another token" in refused.text and not cluster.namespace.virsh("list", "--name").split()
        cluster.run("restore", confirm="lab", cluster_backup=snapshot, k3s_token=token, k3s_environment={})
    assert cluster.ready_nodes() == set(NODES)
    assert cluster.read("server-1", f"{SERVER}/token") == token
