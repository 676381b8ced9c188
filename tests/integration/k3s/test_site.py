"""site.yml from an empty hypervisor to `kubectl get nodes`, and then changes to the running cluster."""

import base64
from datetime import timedelta

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.credentials import Authority
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.kubeconfig import Kubeconfig
from sandbox.commands import wait_for

from tests.integration.k3s.cluster import on_libvirt
from tests.standins.k3s.binary import VERSION

NODES = ("server-1", "agent-1", "agent-2")
PASSWORD = "registry-password-hunter2"
JOIN = "/etc/rancher/k3s/config.yaml.d/10-kiln-join.yaml"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with on_libvirt(tmp_path_factory.mktemp("k3s"), *NODES) as cluster:
        # As bare as Flatcar: no Python, and a read-only /usr.
        cluster.host("agent-2")["vm_first_boot"] = "ignition"
        cluster.vars["k3s_config"] = {"disable": ["traefik"], "secrets-encryption": True}
        cluster.vars["k3s_registries"] = {"configs": {"registry.test": {"auth": {"password": PASSWORD}}}}
        cluster.prediction = cluster.run("site", "--check", "--diff")
        cluster.first_run = cluster.run("site", "-vvv", "--diff")
        yield cluster


def test_the_kubeconfig_works_with_kubectl(cluster):
    assert cluster.ready_nodes() == set(NODES)
    assert set(cluster.versions().values()) == {VERSION}
    assert cluster.kubectl("config", "current-context") == "lab"
    assert (cluster.state / "kubeconfig").stat().st_mode & 0o777 == 0o600
    assert f"kubectl --kubeconfig {cluster.state}/kubeconfig get nodes" in cluster.first_run.output
    assert cluster.etcd_members("server-1").keys() == {"server-1"}


def test_an_unchanged_run_fits_one_screen(cluster, monkeypatch):
    assert len(cluster.run("site").output.splitlines()) <= 40
    monkeypatch.setitem(cluster.env, "ANSIBLE_STDOUT_CALLBACK", "default")
    monkeypatch.setitem(cluster.env, "ANSIBLE_DISPLAY_SKIPPED_HOSTS", "true")
    assert cluster.run("site").output.count("TASK [") <= 20


def test_check_mode_predicted_the_founding(cluster):
    assert "+cluster: founded here" in cluster.prediction.output
    assert cluster.prediction.output.count("+k3s: installed and started") == len(NODES)


def test_a_node_needs_neither_python_nor_a_writable_usr(cluster):
    node = cluster.guests["agent-2"]
    assert node.attempt("command -v python3").returncode != 0
    assert node.run("command -v k3s") == "/opt/bin/k3s"


def test_no_secret_is_shown_and_agents_lack_the_servers_token(cluster):
    server, agent = (yaml.safe_load(cluster.guests[name].run(f"cat {JOIN}")) for name in ("server-1", "agent-1"))
    token = server["token"].rpartition(":")[2]
    key = yaml.safe_load((cluster.state / "kubeconfig").read_text())["users"][0]["user"]["client-key-data"]
    for secret in (token, server["agent-token"], PASSWORD, key, base64.b64decode(key).decode().splitlines()[1]):
        assert secret not in cluster.first_run.output
    assert agent["token"].startswith("K10")
    assert cluster.guests["agent-1"].attempt(f"grep -r {token} /etc /var/lib/rancher").stdout == ""
    assert cluster.guests["agent-1"].run("find /etc/rancher -name '*.yaml' -perm /077") == ""


def test_a_second_run_changes_and_restarts_nothing(cluster):
    before = cluster.processes(*NODES)
    assert cluster.run("site", cluster_allow_restart=True).changed == 0
    assert cluster.processes(*NODES) == before


def test_a_changed_config_is_stored_and_reported_and_restarts_only_when_allowed(cluster):
    before = cluster.processes(*NODES)
    cluster.start_pod("web", "agent-1")
    cluster.host("agent-1")["k3s_config__pods"] = {"kubelet-arg": ["max-pods=200"]}

    predicted = cluster.run("site", "--check", "--diff", cluster_allow_restart=True)
    assert "+config.yaml kubelet-arg: max-pods=200  # needs a restart" in predicted.output
    assert "1. restart agent-1 (config.yaml changed)" in predicted.output
    assert "max-pods" not in cluster.guests["agent-1"].run("cat /etc/rancher/k3s/config.yaml")

    assert "config.yaml changed (needs a restart)" in cluster.run("site").output
    assert "max-pods" in cluster.guests["agent-1"].run("cat /etc/rancher/k3s/config.yaml")
    assert cluster.processes(*NODES) == before
    assert cluster.status()["nodes"]["agent-1"]["pending"] == ["restart"]

    cluster.run("site", cluster_allow_restart=True)
    assert [name for name, process in cluster.processes(*NODES).items() if process != before[name]] == ["agent-1"]
    assert cluster.get("pods")["items"] == []
    assert cluster.ready_nodes() == set(NODES)


def test_what_a_cluster_cannot_change_is_refused(cluster):
    files = cluster.guests["server-1"].run("cat /etc/rancher/k3s/config.yaml " + JOIN)
    result = cluster.run("site", fails=True, k3s_token="another-token", k3s_config={"cluster-cidr": "10.9.0.0/16"})
    assert "k3s_token: refused" in result.text
    assert "cannot change cluster-cidr: 10.42.0.0/16 -> 10.9.0.0/16" in result.text
    assert "another-token" not in result.output
    assert cluster.guests["server-1"].run("cat /etc/rancher/k3s/config.yaml " + JOIN) == files


def test_encryption_cannot_be_turned_off(cluster):
    assert "secrets-encryption: true" in cluster.run("site", fails=True, k3s_config={"disable": ["traefik"]}).text
    assert "secrets-encryption: true" in cluster.guests["server-1"].run("cat /etc/rancher/k3s/config.yaml")


def test_manifests_with_like_names_keep_their_own_objects(cluster):
    names = {"a.one": "first", "a.two": "second", "b_c": "third", "b-c": "fourth"}
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    manifests = {key: kind | {"metadata": {"name": name, "namespace": "default"}} for key, name in names.items()}
    cluster.run("site", k3s_manifests=manifests)
    wait_for(lambda: set(names.values()) <= set(cluster.kubectl("get", "configmaps").split()), "all four", seconds=30)


def test_live_changes_come_and_go_without_a_restart(cluster):
    before = cluster.processes(*NODES)
    server = cluster.guests["server-1"]
    tls = "/var/lib/rancher/k3s/server/tls"
    authority = Authority(
        *(server.run(f"cat {tls}/{name}") + "\n" for name in ("server-ca.crt", "client-ca.crt", "client-ca.key"))
    )
    expiring = Kubeconfig(f"https://{cluster.address('server-1')}:6443", authority.issue(timedelta(days=5))).dumps(
        "lab"
    )
    (cluster.state / "kubeconfig").write_text(expiring)
    cluster.kubectl("label", "node", "agent-1", "theirs=kept")
    cluster.write("inventory/app images.tar", "layers")
    cluster.run(
        "site",
        node_labels={"node-role.kubernetes.io/storage": "true"},
        node_taints=["dedicated=db:NoSchedule"],
        k3s_manifests={"hello": {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "hello"}}},
        k3s_images=["app images.tar"],
    )
    node = cluster.nodes()["agent-1"]
    assert node["metadata"]["labels"]["node-role.kubernetes.io/storage"] == "true"
    assert node["spec"]["taints"] == [{"key": "dedicated", "value": "db", "effect": "NoSchedule"}]
    assert cluster.guests["agent-2"].run("cat /var/lib/rancher/k3s/agent/images/*.tar") == "layers"
    wait_for(lambda: "namespace/hello" in cluster.kubectl("get", "namespaces", "-oname"), "the manifest's object")
    assert (cluster.state / "kubeconfig").read_text() != expiring

    cluster.run("site")
    node = cluster.nodes()["agent-1"]
    assert "node-role.kubernetes.io/storage" not in node["metadata"]["labels"]
    assert node["metadata"]["labels"]["theirs"] == "kept"
    assert "taints" not in node["spec"]
    assert server.run("find /var/lib/rancher/k3s/agent/images /var/lib/rancher/k3s/server/manifests -type f") == ""
    assert cluster.processes(*NODES) == before


@pytest.mark.slow
def test_a_setting_that_agents_take_from_the_servers_restarts_them_too(cluster):
    def backend(name):
        return cluster.guests[name].run("cat /var/lib/rancher/k3s/agent/etc/flannel/net-conf.json")

    cluster.vars["k3s_config"]["flannel-backend"] = "host-gw"
    # Too early: the server still gives out the old setting.
    cluster.run("site", "--limit", "agent-1", cluster_allow_restart=True)
    cluster.run("site", "--limit", "server-1", cluster_allow_restart=True)
    assert [row["pending"] for row in cluster.status()["nodes"].values()] == [[], ["restart"], ["restart"]]
    cluster.run("site", cluster_allow_restart=True)
    assert all("host-gw" in backend(name) for name in NODES)
    assert cluster.run("site", cluster_allow_restart=True).changed == 0


@pytest.mark.slow
def test_a_server_keeps_the_address_that_etcd_knows_it_by(cluster, monkeypatch):
    before = cluster.processes("server-1")
    cluster.guests["server-1"].run("ip address add 192.168.150.99/24 dev eth0")
    monkeypatch.setitem(cluster.host("server-1"), "k3s_config__moved", {"node-ip": "192.168.150.99"})
    result = cluster.run("site", cluster_allow_restart=True, cluster_ready_timeout=30)
    assert "server-1: node-ip: 192.168.150.11 -> 192.168.150.99 (needs a rebuild" in result.text
    assert cluster.processes("server-1") == before
    assert cluster.status()["nodes"]["server-1"]["pending"] == ["rebuild"]
