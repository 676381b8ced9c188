"""The operations on a cluster with one server, which cannot spare it."""

import json
import shutil
import tarfile

import pytest
from sandbox.commands import wait_for

from tests.integration.k3s.cluster import NEXT_VERSION, on_libvirt
from tests.standins.k3s import binary
from tests.standins.k3s.binary import VERSION


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with on_libvirt(tmp_path_factory.mktemp("operations"), "server-1", "agent-1") as cluster:
        cluster.vars["k3s_config"] = {"secrets-encryption": True}
        cluster.run("site")
        yield cluster


def vms(cluster):
    return set(cluster.namespace.virsh("list", "--all", "--name").split())


@pytest.mark.slow
def test_the_only_server_is_replaced_from_a_backup_even_if_the_run_is_killed(cluster):
    assert "add --limit" in cluster.run("replace", fails=True).text
    disk = cluster.guests.disk("server-1")
    with cluster.keeping_data():
        killed = cluster.start("replace", "--limit", "server-1")
        wait_for(lambda: cluster.guests.disk("server-1") not in (disk, None), "the new disk", seconds=120)
        assert "The Kubernetes API is down from the rebuild of server-1" in killed.kill().text
        cluster.run("replace", "--limit", "server-1")
    assert cluster.ready_nodes() == {"server-1", "agent-1"} and not (cluster.state / "replace.json").exists()
    assert "kiln" not in cluster.kubectl("get", "leases", "--namespace=kube-system")


def test_a_colleagues_lease_stops_every_change_and_no_look(cluster):
    spec = {"holderIdentity": "colleague", "leaseDurationSeconds": 900, "renewTime": "2999-01-01T00:00:00.000000Z"}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "kiln"}, "spec": spec}
    cluster.kubectl("create", "--namespace=kube-system", "-f-", input=json.dumps(lease))
    try:
        for command in (["replace", "--limit", "agent-1"], ["site"], ["destroy"]):
            result = cluster.run(*command, fails=True, confirm="lab", vm_description="edited")
            assert "colleague is changing this cluster" in result.text
        assert cluster.run("site", "--check").changed == 0
    finally:
        cluster.kubectl("delete", "--namespace=kube-system", "lease", "kiln")


@pytest.mark.slow
def test_check_mode_prints_the_steps_and_takes_none(cluster):
    def everything():
        files = {path: path.read_bytes() for path in cluster.state.rglob("*") if path.is_file() and path.name != "lock"}
        return files, cluster.processes("server-1", "agent-1"), cluster.nodes(), dict(cluster.guests.machines)

    cluster.run("backup")
    before = everything()
    upgrade = cluster.run("upgrade", "--check", k3s_binary=binary.write(cluster.folder / "next", NEXT_VERSION)).text
    assert f"1. take an etcd snapshot 2. upgrade server-1 ({VERSION} -> {NEXT_VERSION}): drain" in upgrade
    assert "1. replace agent-1: stage" in cluster.run("replace", "--check", "--limit", "agent-1").text
    assert "1. fetch a snapshot from server-1" in cluster.run("backup", "--check").text
    assert "2. stop Kubernetes, and reset etcd" in cluster.run("restore", "--check", confirm="lab").text
    assert everything() == before


def test_a_disruption_budget_stops_a_removal_until_it_is_lifted(cluster):
    before = cluster.processes("server-1", "agent-1")
    cluster.add("agent-2")
    cluster.run("site")
    cluster.start_pod("database", "agent-2")
    cluster.protect_pod("database")
    cluster.host("agent-2")["vm_state"] = "absent"

    blocked = cluster.run("site", fails=True, cluster_drain_timeout=3)
    assert "default/database: Cannot evict pod as it would violate the pod's disruption budget" in blocked.text
    assert "agent-2" in cluster.ready_nodes() & vms(cluster)
    assert "kiln" not in cluster.kubectl("get", "leases", "--namespace=kube-system")

    cluster.kubectl("delete", "pdb", "database")
    with cluster.keeping_data():
        cluster.run("site")
    assert cluster.get("pods")["items"] == []
    assert cluster.nodes().keys() == vms(cluster) == {"server-1", "agent-1"}
    assert cluster.processes("server-1", "agent-1") == before
    cluster.drop("agent-2")


def test_replace_swaps_a_workers_root_disk_and_rejoins_it(cluster):
    cluster.guests["agent-1"].run("touch /srv/old")
    cluster.host("agent-1").update(vm_user_data={"runcmd": ["touch /srv/new"]}, node_labels={"pool": "web"})
    cluster.bind_local_volume("ledger", "agent-1")
    refused = cluster.run("replace", "--limit", "agent-1", fails=True).text
    assert "default/ledger" in refused and "-e cluster_discard_volumes=agent-1" in refused
    assert cluster.guests["agent-1"].run("ls /srv") == "old" and "agent-1" in cluster.ready_nodes()
    with cluster.keeping_data():
        cluster.run("replace", "--limit", "agent-1", cluster_discard_volumes="agent-1")
    assert cluster.guests["agent-1"].run("ls /srv") == "new"
    assert cluster.ready_nodes() == {"server-1", "agent-1"}
    assert cluster.nodes()["agent-1"]["metadata"]["labels"]["pool"] == "web"


@pytest.mark.slow
def test_restarting_the_sole_servers_vm_takes_a_snapshot_and_announces_the_downtime(cluster):
    before = cluster.processes("server-1", "agent-1")
    cluster.host("server-1")["vm_cpus"] = 2
    with cluster.keeping_data():
        result = cluster.run("site", cluster_allow_restart=True)
    assert "the Kubernetes API is down while each of these restarts: server-1" in result.text
    assert len(list(cluster.state.glob("backups/*-before-restart.tar.gz"))) == 1
    assert [name for name, now in cluster.processes("server-1", "agent-1").items() if now != before[name]] == [
        "server-1"
    ]
    assert "needs a restart" not in result.text.partition("Cluster lab")[2]
    assert cluster.ready_nodes() == {"server-1", "agent-1"}


@pytest.mark.slow
def test_a_new_node_joins_at_the_running_version_and_a_dropped_one_waits_for_prune(cluster):
    running = cluster.vars["k3s_binary"]
    cluster.use_version(NEXT_VERSION)
    cluster.add("agent-3")
    assert f"{VERSION} -> {NEXT_VERSION}; run kiln.cluster.upgrade" in cluster.run("site").text
    assert cluster.versions() == dict.fromkeys(("server-1", "agent-1", "agent-3"), VERSION)

    cluster.drop("agent-3")
    rows = cluster.status()["nodes"]
    assert rows["agent-1"]["pending"] == ["upgrade"]
    assert "not in the inventory" in rows["agent-3"]["pending"]
    cluster.vars["k3s_binary"] = running
    cluster.run("site", cluster_prune="agent-3")
    assert cluster.nodes().keys() == vms(cluster) == {"server-1", "agent-1"}


@pytest.mark.slow
def test_a_build_that_never_comes_up_stops_the_upgrade_and_can_be_taken_back(cluster):
    running, agent = cluster.vars["k3s_binary"], cluster.processes("agent-1")
    cluster.use_version("v1.34.2+k3s1", crashes=True)
    with cluster.keeping_data():
        failed = cluster.run("upgrade", fails=True, cluster_ready_timeout=8)
        assert "server-1: gave up waiting for k3s to start" in failed.text
        assert "this build is broken" in failed.text.partition("The end of the journal")[2]
        assert cluster.processes("agent-1") == agent
        cluster.vars["k3s_binary"] = running
        cluster.run("site")
        cluster.run("upgrade")
    assert cluster.ready_nodes() == {"server-1", "agent-1"}
    assert set(cluster.versions().values()) == {VERSION}


def test_backup_destroy_restore_needs_only_the_backup(cluster):
    cluster.kubectl("create", "secret", "generic", "vault", "--from-literal=key=value")
    with cluster.keeping_data():
        cluster.run("backup")
        backup = max(cluster.state.glob("backups/*"))
        assert backup.stat().st_mode & 0o777 == 0o600
        with tarfile.open(backup) as archive:
            assert set(archive.getnames()) == {"backup.json", "secrets.yml", "variables.yml", "etcd.db"}
        cluster.kubectl("create", "configmap", "too-late")
        cluster.run("destroy", confirm="lab")
        assert vms(cluster) == set()
        kept = shutil.move(backup, cluster.folder)
        shutil.rmtree(cluster.state)
        unencrypted = cluster.run("restore", confirm="lab", cluster_backup=kept, k3s_config={}, fails=True)
        assert "secrets-encryption: true" in unencrypted.text and vms(cluster) == set()
        cluster.run("restore", confirm="lab", cluster_backup=kept)
    assert cluster.get("secret", "vault")["data"] == {"key": "dmFsdWU="}
    assert "kiln" not in cluster.kubectl("get", "leases", "--namespace=kube-system")
    assert "too-late" not in cluster.kubectl("get", "configmaps")
    assert cluster.ready_nodes() == {"server-1", "agent-1"}
    assert cluster.run("site").changed == 0


@pytest.mark.slow
def test_a_cluster_that_lost_its_data_is_restored_and_never_founded_again(cluster):
    server = cluster.guests["server-1"]
    with cluster.keeping_data():
        cluster.run("backup")
        server.run("systemctl stop k3s && rm -r /var/lib/rancher/k3s/server")
        # As at its next boot.
        server.attempt("timeout 30 systemctl start k3s")
        assert "Kiln founds no second one; use restore" in cluster.run("site", fails=True).text
        assert server.attempt("test -e /var/lib/rancher/k3s/server").returncode != 0
        report = cluster.status()
        assert (report["nodes"]["server-1"]["power"], report["nodes"]["server-1"]["ready"]) == ("running", None)
        cluster.run("restore", confirm="lab")
    assert cluster.ready_nodes() == {"server-1", "agent-1"}
