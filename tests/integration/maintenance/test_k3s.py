"""A k3s cluster's second year, on three Proxmox nodes. The tests share one cluster, and run in order."""

import pytest
from sandbox.commands import wait_for
from sandbox.namespace import Namespace

from tests.integration.k3s.cluster import NETWORK, Cluster, container_nodes
from tests.standins.proxmox.cluster import Proxmox

pytestmark = pytest.mark.slow
HOMES = {"server-1": "pve1", "server-2": "pve2", "server-3": "pve3", "agent-1": "pve3"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("k3s")
    with (
        Namespace() as namespace,
        container_nodes() as guests,
        Proxmox(folder / "pve", nodes=("pve1", "pve2", "pve3"), namespace=namespace, guests=guests) as pve,
    ):
        namespace.add_bridge("vmbr0", f"{NETWORK}.1/24")
        hosts = {"proxmox_hosts": {"hosts": {name: pve.host_vars(name) for name in pve.nodes}}}
        cluster = Cluster(folder, namespace, guests, hosts, (), vm_bridge="vmbr0", vm_gateway=f"{NETWORK}.1")
        for name, home in HOMES.items():
            cluster.add(name, vm_hypervisor=home)
        cluster.pve = pve
        cluster.run("site")
        yield cluster


@pytest.fixture
def cluster(built):
    with built.keeping_data():
        yield built
    assert built.ready_nodes() == HOMES.keys()


def starts(cluster):
    return {name: cluster.pve.vm(name).starts for name in HOMES}


def homes(cluster):
    return {name: cluster.pve.vm(name).node.name for name in HOMES}


def test_evacuation_is_live_and_the_way_back_is_drained_where_it_cannot_be(cluster):
    cluster.start_pod("database", "agent-1")
    before = starts(cluster)
    assert "these servers will share" in cluster.run("move", cluster_evacuate="pve3").text
    assert "pve3" not in homes(cluster).values() and starts(cluster) == before
    assert cluster.get("pod", "database")["status"]["phase"] == "Running"
    assert cluster.status()["nodes"]["agent-1"]["pending"] == ["move"]

    cluster.pve.nodes["pve3"].cpu_model = "Intel(R) N100"
    cluster.pve.stall("qmigrate")
    killed = cluster.start("move")
    wait_for(lambda: "lock" in cluster.pve.vm("server-3").config, "the migration", seconds=120)
    killed.kill()
    cluster.pve.resume()
    cluster.run("move")
    assert homes(cluster) == HOMES and cluster.get("pods")["items"] == [] and cluster.pve.strays() == set()


def test_a_killed_reboot_goes_on_where_it_was(cluster):
    before, limit = starts(cluster), ("--limit", "server-1,agent-1")
    killed = cluster.start("reboot", *limit)
    wait_for(lambda: (cluster.state / "reboot.json").exists(), "the first turn's end", seconds=180)
    killed.kill()
    cluster.run("reboot", *limit)
    assert {name: count - before[name] for name, count in starts(cluster).items() if count > before[name]} == {
        "server-1": 1,
        "agent-1": 1,
    }


def test_a_server_is_not_stopped_while_another_only_seems_to_run(cluster):
    cluster.guests["server-3"].run("systemctl stop k3s")
    refused = cluster.run("site", "--limit", "server-2", vm_state="stopped", fails=True)
    cluster.guests["server-3"].run("systemctl start k3s")
    assert "would lose etcd's quorum: of 3 servers, server-3 is down" in refused.text
    assert cluster.pve.vm("server-2").running


def test_stop_and_start(cluster):
    def order(action):
        ids = [int(path.split("/")[4]) for _, path, _ in cluster.pve.requests[since:] if path.endswith(action)]
        return [cluster.pve.vms[vmid].name[:5] for vmid in ids]

    since = len(cluster.pve.requests)
    cluster.run("stop")
    assert order("shutdown") == ["agent", "serve", "serve", "serve"]
    assert len(list(cluster.state.glob("backups/*-before-stop.tar.gz"))) == 1
    assert "kiln.cluster.start" in cluster.run("site").text and order("start") == []
    cluster.run("start")
    assert order("start") == ["serve", "serve", "serve", "agent"]
    assert cluster.run("site").changed == 0


def test_a_dead_hypervisors_members_leave_and_are_built_elsewhere(cluster):
    cluster.bind_local_volume("ledger", "agent-1")
    old = {name: cluster.pve.vm(name) for name in ("server-3", "agent-1")}
    member, password = cluster.etcd_members("server-1")["server-3"], "cat /etc/rancher/node/password"
    old_password = cluster.guests["agent-1"].run(password)
    cluster.pve.cut_power("pve3")
    gone = {"cluster_abandon": "pve3", "confirm": "lab"}
    assert "default/ledger" in cluster.run("abandon", **gone, fails=True).text

    cluster.run("abandon", **gone, cluster_discard_volumes="agent-1")
    members = cluster.etcd_members("server-1")
    assert len(members) == 3 and members["server-3"] != member
    assert cluster.guests["agent-1"].run(password) != old_password
    assert cluster.run("site").changed == 0

    cluster.pve.nodes["pve3"].online = old["agent-1"].running = True
    assert any("agent-1@pve3 is an old VM" in line for line in cluster.status()["problems"])
    cluster.run("site")
    assert not old["agent-1"].running
