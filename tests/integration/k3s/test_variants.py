"""Clusters that differ from the default in what cannot change after founding."""

import hashlib

import pytest
from sandbox.commands import wait_for

from tests.integration.k3s.cluster import NETWORK, NEXT_VERSION, VIP, on_libvirt
from tests.lab.files import FileServer
from tests.standins.k3s import binary
from tests.standins.k3s.binary import VERSION

pytestmark = pytest.mark.slow


def publish(mirror, folder, version):
    (folder / "mirror" / version).mkdir(parents=True)
    files = {"k3s": binary.write(folder / version, version).read_bytes()}
    files["k3s-airgap-images-amd64.tar.zst"] = f"{version}\n".encode()
    sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in files.items())
    for name, content in (files | {"sha256sum-amd64.txt": sums.encode()}).items():
        mirror.add(f"{version}/{name}", content)


def test_dual_stack_with_the_users_cni_from_an_air_gapped_mirror(tmp_path):
    k3s_config = {
        "cluster-cidr": "10.42.0.0/16,fd42::/56",
        "service-cidr": "10.43.0.0/16,fd43::/112",
        "flannel-backend": "none",
        "data-dir": "/srv/k3s data",
        "https-listen-port": 7443,
        "etcd-snapshot-dir": "/srv/snapshots",
    }
    networks = {"lab": {"cidr": f"{NETWORK}.0/24", "cidr6": "fd00:150::/64"}}
    with (
        on_libvirt(tmp_path, k3s_config=k3s_config, libvirt_networks=networks, k3s_airgap=True) as cluster,
        FileServer(tmp_path / "mirror", cluster.namespace) as mirror,
    ):
        for version in (VERSION, NEXT_VERSION):
            publish(mirror, tmp_path, version)
        del cluster.vars["k3s_binary"]
        cluster.vars |= {"k3s_version": VERSION, "k3s_release_url": mirror.url("")}
        cluster.add("server-1", vm_ip6="fd00:150::11")
        cluster.add("agent-1", vm_ip6="fd00:150::21")
        # Killed between the founding and its record, the cluster must be adopted and not founded again.
        run = cluster.start("site", "-v")
        wait_for(lambda: "Write the cluster's record" in run.output, "the founding", seconds=300)
        run.kill()
        founder = cluster.processes("server-1")
        cluster.run("site")
        assert cluster.processes("server-1") == founder

        nodes = cluster.nodes()
        assert (nodes.keys(), cluster.ready_nodes()) == ({"server-1", "agent-1"}, set())
        assert [a["address"] for a in nodes["agent-1"]["status"]["addresses"]] == [f"{NETWORK}.21", "fd00:150::21"]
        assert cluster.guests["agent-1"].run("cat '/srv/k3s data'/agent/images/*") == VERSION
        downloads = list(mirror.requests)
        assert sum(request.endswith("/k3s") for request in downloads) == 1
        assert cluster.run("site").changed == 0
        assert mirror.requests == downloads
        cluster.run("backup")

        # The first upgraded server updates CoreDNS and the like, whose pods may land on any node.
        cluster.vars["k3s_version"] = NEXT_VERSION
        for playbook in (("upgrade", "--limit", "server-1"), ("site",)):
            cluster.run(*playbook)
            assert cluster.guests["agent-1"].run("cat '/srv/k3s data'/agent/images/*").split() == [
                VERSION,
                NEXT_VERSION,
            ]


def test_two_servers_on_an_external_datastore_get_a_vip_later(tmp_path):
    datastore = f"http://{NETWORK}.1:2379"
    with on_libvirt(tmp_path, "server-1", "server-2", k3s_config={"datastore-endpoint": datastore}) as cluster:
        flags = ("--listen-client-urls=http://0.0.0.0:2379", f"--advertise-client-urls={datastore}")
        cluster.namespace.popen("etcd", f"--data-dir={tmp_path}/etcd", *flags)
        cluster.run("site")
        assert cluster.ready_nodes() == {"server-1", "server-2"}
        assert cluster.guests["server-1"].attempt("test -e /var/lib/rancher/k3s/server/db").returncode != 0
        assert "back that up with its own tools" in cluster.run("backup", fails=True).text

        cluster.vars["cluster_vip"] = VIP
        cluster.run("site", cluster_allow_restart=True)
        assert VIP in (cluster.state / "kubeconfig").read_text()

        cluster.host("server-1")["vm_state"] = "absent"
        with cluster.keeping_data():
            cluster.run("site")
            cluster.wait_for_api()
        assert cluster.nodes().keys() == {"server-2"}
