"""Clusters on etcd and on an external datastore, from several installers, are adopted and then operated."""

import pytest
import yaml

from tests.integration.k3s import installers
from tests.integration.k3s.cluster import NETWORK, NEXT_VERSION
from tests.integration.k3s.installers import SERVER, UNITS, made_elsewhere

pytestmark = pytest.mark.slow

SERVERS = ("server-1", "server-2", "server-3")
NODES = (*SERVERS, "agent-1")
SECRETS = ("servers-token", "agents-token", "bucket-password", "registry-secret")
MANIFEST = "apiVersion: v1\nkind: Namespace\nmetadata: {name: mine}\n"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with made_elsewhere(tmp_path_factory.mktemp("adoption"), *NODES) as cluster:
        url, tokens = cluster.url("server-1"), {"token": "servers-token", "agent-token": "agents-token"}
        arguments = ("server", "--cluster-init", "--disable", "traefik", "--etcd-s3-secret-key=bucket-password")
        cluster.install(
            "server-1",
            installers.install_script(*arguments, K3S_TOKEN="servers-token", K3S_AGENT_TOKEN="agents-token"),
            {
                "/etc/rancher/k3s/config.yaml": "kubelet-arg: [max-pods=50]\ntls-san: api.test\n",
                "/etc/rancher/k3s/config.yaml.d/50-more.yaml": "kubelet-arg+: [v=2]\n",
                "/etc/rancher/k3s/registries.yaml": "configs: {r.test: {auth: {password: registry-secret}}}\n",
                f"{SERVER}/manifests/mine.yaml": MANIFEST,
            },
        )
        node_token = cluster.read("server-1", f"{SERVER}/token")
        extra = ("--disable=traefik", "--agent-token", "agents-token", "--tls-san", "api.test")
        cluster.install("server-2", installers.k3sup_join(url, node_token, *extra, server=True))
        config = tokens | {"server": url, "disable": ["traefik"], "tls-san": "api.test"}
        cluster.install("server-3", installers.k3s_ansible_server(config))
        extra = ("--node-name", "worker", "--node-label", "pool=web", "--node-taint", "gpu=yes:NoSchedule")
        proxy = {f"{UNITS}/k3s-agent.service.d/proxy.conf": "[Service]\nEnvironment=NO_PROXY=.test\n"}
        cluster.install("agent-1", installers.k3sup_join(url, node_token, *extra), proxy)
        yield cluster


def test_nothing_restarts_and_site_has_nothing_to_do(cluster):
    before = cluster.vitals(), cluster.etcd_members("server-1")
    with cluster.answering_throughout("server-1"):
        output = cluster.discover().text
        assert "the manifests mine.yaml stay yours" in output
        output += cluster.run("adopt", "--diff", "-vvv", confirm="lab").text
        site = cluster.run("site", "--diff", cluster_allow_restart=True)
    assert site.changed == 0 and "needs a re" not in site.text
    assert (cluster.vitals(), cluster.etcd_members("server-1")) == before
    written = "".join(file.read_text() for file in cluster.inventory.glob("[!.]*/*.yml"))
    written += (cluster.inventory / "hosts.yml").read_text()
    assert [secret for secret in SECRETS if secret in output + site.text + written] == []
    agent = cluster.variables_of("agent-1")
    assert (agent["vm_hostname"], agent["node_labels"]) == ("worker", {"pool": "web"})
    assert (agent["node_taints"], agent["k3s_environment"]) == (["gpu=yes:NoSchedule"], {"NO_PROXY": ".test"})
    assert "bucket-password" in cluster.read("server-1", "/etc/rancher/k3s/config.yaml")
    assert "registry-secret" in cluster.read("server-1", "/etc/rancher/k3s/registries.yaml")
    assert cluster.read("server-1", f"{SERVER}/manifests/mine.yaml") == MANIFEST.strip()


def test_a_server_is_replaced_with_its_password(cluster):
    password = cluster.read("server-3", "/etc/rancher/node/password")
    with cluster.keeping_data():
        cluster.run("replace", "--limit", "server-3")
    assert cluster.read("server-3", "/etc/rancher/node/password") == password
    assert cluster.guests["server-3"].attempt("test -e /etc/rancher/k3s/before-kiln").returncode
    assert cluster.etcd_members("server-1").keys() == set(SERVERS)


def test_an_upgrade_starts_each_node_with_the_settings_that_it_had(cluster):
    before = cluster.settings_at_start("server-1")
    cluster.use_version(NEXT_VERSION)
    cluster.run("upgrade", k3s_version=NEXT_VERSION)
    assert set(cluster.versions().values()) == {NEXT_VERSION}
    after = cluster.settings_at_start("server-1")
    assert (after["kubelet-arg"], after["disable"]) == (before["kubelet-arg"], before["disable"])
    assert before["kubelet-arg"] == ["max-pods=50", "v=2"]


def test_an_adopted_agent_is_removed(cluster):
    cluster.write("found/host_vars/agent-1/state.yml", {"vm_state": "absent"})
    cluster.run("site", k3s_version=NEXT_VERSION)
    assert cluster.nodes().keys() == set(cluster.namespace.virsh("list", "--all", "--name").split()) == set(SERVERS)


def test_an_external_datastore_is_kept_for_a_new_server_and_another_cluster_is_refused(tmp_path):
    with made_elsewhere(tmp_path, "server-1", "server-9") as cluster:
        address = f"{NETWORK}.1:2379"
        flags = (f"--listen-client-urls=http://{address}", f"--advertise-client-urls=http://{address}")
        cluster.namespace.popen("etcd", f"--data-dir={tmp_path}/etcd", *flags)
        endpoint = f"http://{address}?password=database-secret"
        cluster.install("server-1", installers.install_script("server", K3S_DATASTORE_ENDPOINT=endpoint))
        cluster.install("server-9", installers.install_script("server"))
        assert "server-9: is of another k3s cluster" in cluster.discover().text
        assert cluster.variables_of("server-1")["k3s_config"] == {"datastore-endpoint": "(adopted)"}

        hosts = yaml.safe_load((cluster.inventory / "hosts.yml").read_text())
        hosts["control_plane"]["hosts"] |= hosts.pop("vms")["hosts"]
        cluster.write("found/hosts.yml", hosts)
        assert "is of another cluster than server-1" in cluster.run("adopt", confirm="lab", fails=True).text
        del hosts["control_plane"]["hosts"]["server-9"]
        cluster.write("found/hosts.yml", hosts)
        cluster.guests["server-9"].run("test ! -e /etc/rancher/k3s/before-kiln && systemctl stop k3s")

        before = cluster.processes("server-1")
        cluster.run("adopt", confirm="lab")
        cluster.grow("server-2")
        assert "database-secret" not in cluster.run("site", "--diff", cluster_allow_restart=True).text
        assert cluster.ready_nodes() == {"server-1", "server-2"} and cluster.processes("server-1") == before
        assert endpoint in cluster.read("server-2", "/etc/rancher/k3s/config.yaml")


def test_a_k3s_that_was_not_adopted_with_its_vm_is_left_alone(tmp_path):
    with made_elsewhere(tmp_path, "server-1") as cluster:
        cluster.install("server-1", installers.install_script("server"))
        cluster.discover()
        cluster.run("adopt", confirm="lab", cluster_distribution="none")
        before = cluster.vitals()
        assert "run release, and adopt it as a member" in cluster.run("site", fails=True).text
        assert cluster.vitals() == before and "Kiln" not in cluster.read("server-1", f"{UNITS}/k3s.service")
