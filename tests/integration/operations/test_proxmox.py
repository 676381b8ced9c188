"""The same operations with the VMs on Proxmox VE."""

import pytest
from sandbox.namespace import Namespace

from tests.integration.k3s.cluster import NETWORK, NEXT_VERSION, Cluster, container_nodes
from tests.standins.proxmox.cluster import Proxmox

pytestmark = pytest.mark.slow
NODES = {"server-1", "agent-1"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxmox")
    with (
        Namespace() as namespace,
        container_nodes() as guests,
        Proxmox(folder / "pve", namespace=namespace, guests=guests) as pve,
    ):
        namespace.add_bridge("vmbr0", f"{NETWORK}.1/24")
        hosts = {"proxmox_hosts": {"hosts": {"pve1": pve.host_vars("pve1")}}}
        cluster = Cluster(folder, namespace, guests, hosts, sorted(NODES), vm_bridge="vmbr0", vm_gateway=f"{NETWORK}.1")
        cluster.pve = pve
        cluster.run("site")
        yield cluster


def test_restart_replace_and_upgrade(cluster):
    with cluster.keeping_data():
        cluster.host("agent-1")["vm_cpus"] = 2
        cluster.run("site", cluster_allow_restart=True)
        assert (cluster.pve.vm("server-1").starts, cluster.pve.vm("agent-1").starts) == (1, 2)

        cluster.guests["agent-1"].run("touch /srv/old")
        cluster.run("replace", "--limit", "agent-1")
        assert cluster.guests["agent-1"].run("ls /srv") == ""

        cluster.use_version(NEXT_VERSION)
        cluster.run("upgrade")
    assert cluster.versions() == dict.fromkeys(NODES, NEXT_VERSION)
    assert cluster.ready_nodes() == NODES
    assert [(row["hypervisor"], row["pending"]) for row in cluster.status()["nodes"].values()] == [("pve1", [])] * 2


def test_backup_destroy_restore_and_scale_in(cluster):
    with cluster.keeping_data():
        cluster.run("backup")
        cluster.run("destroy", confirm="lab")
        cluster.run("restore", confirm="lab")
        assert cluster.ready_nodes() == NODES
        cluster.host("agent-1")["vm_state"] = "absent"
        cluster.run("site")
    assert cluster.nodes().keys() == cluster.guests.machines.keys() == {"server-1"}
    assert not cluster.pve.strays()
