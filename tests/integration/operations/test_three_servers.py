"""A highly available cluster: three real etcd members behind a VIP."""

import threading
from contextlib import contextmanager

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.kubeconfig import Kubeconfig
from sandbox.commands import wait_for

from tests.integration.k3s.cluster import NEXT_VERSION, VIP, on_libvirt
from tests.standins.kubernetes.client import Client, retry
from tests.standins.kubernetes.pki import Credential, trusting

SERVERS = ("server-1", "server-2", "server-3")
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with on_libvirt(tmp_path_factory.mktemp("ha"), "server-1", "agent-1", cluster_vip=VIP) as cluster:
        cluster.run("site")
        cluster.before_growing = cluster.processes("server-1", "agent-1")
        with cluster.keeping_data():
            cluster.add("server-2")
            cluster.add("server-3")
            cluster.run("site")
        yield cluster


@contextmanager
def k3s_stopped(cluster, *names):
    """Its sshd too, so that Kiln cannot simply start it again."""
    for name in names:
        cluster.guests[name].run("systemctl stop k3s ssh.service ssh.socket")
    try:
        yield
    finally:
        for name in names:
            cluster.guests[name].run("systemctl start --no-block ssh.service k3s")
        for name in names:
            cluster.guests[name].run("systemctl start k3s")
        cluster.wait_for_api()


@contextmanager
def writing_client(cluster):
    """Writes through the kubeconfig all along. Like any client it retries, but only for as long as a failover takes."""
    config = Kubeconfig.parse((cluster.state / "kubeconfig").read_text())
    ca, credential = config.credentials.server_ca, Credential(config.credentials.cert, config.credentials.key)
    client, written, failures, done = Client(config.url, trusting(ca, credential), timeout=3), [], [], threading.Event()

    def write():
        with cluster.namespace.entered():
            while not done.wait(0.5):
                body = {"metadata": {"name": f"write-{len(written)}"}}
                try:
                    retry(lambda body=body: client.create(CONFIG_MAPS, body), timeout=25)
                except Exception as error:
                    failures.append(error)
                    return
                written.append(body["metadata"]["name"])

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()
    assert failures == []
    assert len(written) > 10
    assert set(written) <= {item["metadata"]["name"] for item in cluster.get("configmaps")["items"]}


def test_growing_from_one_to_three_restarts_nothing(cluster):
    assert cluster.etcd_members("server-1").keys() == set(SERVERS)
    assert cluster.ready_nodes() == {*SERVERS, "agent-1"}
    assert cluster.processes("server-1", "agent-1") == cluster.before_growing
    assert f"server: https://{VIP}:6443" in (cluster.state / "kubeconfig").read_text()
    assert "CA hash" not in cluster.guests["server-2"].run("journalctl -u k3s")
    assert cluster.run("site").changed == 0


def test_a_server_that_its_peers_would_turn_away_is_not_replaced(cluster):
    disk = cluster.guests.disk("server-3")
    pending = {"k3s_config": {"disable-network-policy": True}, "cluster_ready_timeout": 30}
    refused = cluster.run("replace", "--limit", "server-3", fails=True, **pending).text
    assert "still run with disable-network-policy: false" in refused
    assert cluster.guests.disk("server-3") == disk and "server-3" in cluster.ready_nodes()


def test_a_wiped_first_server_founds_nothing_alone_and_joins_once_its_peers_answer(cluster):
    members = cluster.etcd_members("server-2")
    with cluster.keeping_data():
        with k3s_stopped(cluster, "server-2", "server-3"):
            cluster.guests["server-1"].run("systemctl disable --now k3s && rm -r /etc/rancher /var/lib/rancher")
            assert "Kiln founds no second one" in cluster.run("site", fails=True, vm_boot_timeout=1).text
            assert cluster.guests["server-1"].attempt("test -e /var/lib/rancher").returncode != 0
        cluster.run("site")
    after = cluster.etcd_members("server-1")
    assert after.keys() == members.keys()
    assert [name for name in after if after[name] != members[name]] == ["server-1"]


def test_with_one_of_three_down_no_other_is_restarted_upgraded_or_removed(cluster):
    members, before = cluster.etcd_members("server-1"), cluster.processes("server-1", "server-2")
    running = cluster.vars["k3s_binary"]
    with k3s_stopped(cluster, "server-3"):
        only = ("--limit", "server-2")
        restart = cluster.run("site", *only, fails=True, cluster_allow_restart=True, k3s_config={"debug": True})
        assert "refused to restart server-2: taking server-2 down would lose etcd's quorum" in restart.text

        cluster.use_version(NEXT_VERSION)
        assert "refused to upgrade server-1" in cluster.run("upgrade", fails=True).text
        cluster.vars["k3s_binary"] = running

        cluster.host("server-2")["vm_state"] = "absent"
        assert "removing server-2 would lose etcd's quorum" in cluster.run("site", *only, fails=True).text
        del cluster.host("server-2")["vm_state"]

        rows = cluster.status()["nodes"]
        assert {name: rows[name]["ready"] for name in SERVERS} == {
            "server-1": True,
            "server-2": True,
            "server-3": False,
        }
    assert cluster.etcd_members("server-1") == members
    assert cluster.processes("server-1", "server-2") == before


def test_a_killed_upgrade_finishes_on_the_next_run_while_writes_keep_succeeding(cluster):
    everyone = (*SERVERS, "agent-1")
    before = cluster.processes(*everyone)
    cluster.use_version(NEXT_VERSION)
    with cluster.keeping_data(), writing_client(cluster):
        run = cluster.start("upgrade")
        wait_for(
            lambda: cluster.processes("server-2")["server-2"] != before["server-2"], "server-2's turn", seconds=240
        )
        run.kill()
        halfway = cluster.processes(*everyone)
        assert [name for name in everyone if halfway[name] == before[name]] == ["server-3", "agent-1"]
        cluster.run("upgrade")
    after = cluster.processes(*everyone)
    assert all(after[name] != before[name] for name in everyone)
    assert after["server-1"] == halfway["server-1"]
    assert cluster.versions() == dict.fromkeys(everyone, NEXT_VERSION)
    assert cluster.ready_nodes() == set(everyone)
    assert list(cluster.state.glob("backups/*-before-upgrade.tar.gz"))


@pytest.mark.slow
def test_the_first_server_is_replaced_when_dead_and_a_killed_replace_resumes(cluster):
    members = cluster.etcd_members("server-2")
    with cluster.keeping_data():
        disk = cluster.guests.disk("server-1")
        cluster.guests.stop("server-1")
        run = cluster.start("replace", "--limit", "server-1", "-v")
        wait_for(lambda: cluster.guests.disk("server-1") not in (None, disk), "the new disk", seconds=240)
        wait_for(
            lambda: "Log in to the nodes" in run.output.rpartition("Guard the quorum")[2], "the wait for the guest"
        )
        run.kill()
        disk = cluster.guests.disk("server-1")
        assert "1. rejoin server-1" in cluster.run("replace", "--limit", "server-1").output
    assert cluster.guests.disk("server-1") == disk
    after = cluster.etcd_members("server-1")
    assert after.keys() == members.keys()
    assert [name for name in after if after[name] != members[name]] == ["server-1"]


@pytest.mark.slow
def test_restore_takes_three_running_servers_back_in_time(cluster):
    folder, server = "/var/lib/rancher/k3s/server", cluster.guests["server-2"]
    theirs = "audit.yaml db/snapshots/nightly static/charts/app.tgz"
    server.run(f"cd {folder} && mkdir -p db/snapshots static/charts && touch {theirs}")
    cluster.kubectl("label", "node", "server-2", "rack=two")
    with cluster.keeping_data():
        cluster.run("backup")
        cluster.kubectl("create", "configmap", "too-late")
        cluster.run("restore", confirm="lab")
    assert server.run(f"cd {folder} && ls {theirs}").split() == theirs.split()
    assert server.run(f"ls {folder}.before-restore-*").split() == ["cred", "db", "tls", "token"]
    assert cluster.nodes()["server-2"]["metadata"]["labels"]["rack"] == "two"
    assert "too-late" not in cluster.kubectl("get", "configmaps")
    assert cluster.etcd_members("server-3").keys() == set(SERVERS)
    assert cluster.ready_nodes() == {*SERVERS, "agent-1"}


@pytest.mark.slow
def test_shrinking_from_three_to_one_removes_the_first_server_too(cluster):
    for name in ("server-1", "server-2"):
        cluster.host(name)["vm_state"] = "absent"
    with cluster.keeping_data():
        cluster.run("site")
        cluster.wait_for_api()
    assert cluster.etcd_members("server-3").keys() == {"server-3"}
    assert cluster.nodes().keys() == set(cluster.namespace.virsh("list", "--all", "--name").split())
    assert cluster.ready_nodes() == {"server-3", "agent-1"}
