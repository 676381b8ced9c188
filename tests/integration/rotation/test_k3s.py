"""k3s's secrets, against the real API server and etcd."""

import base64
import shutil

import pytest
import yaml
from sandbox.commands import wait_for

from tests.integration.k3s.cluster import on_libvirt
from tests.lab.project import PROGRAMS

pytestmark = pytest.mark.slow

SERVER = "/var/lib/rancher/k3s/server"
JOIN = "/etc/rancher/k3s/config.yaml.d/10-kiln-join.yaml"


def tokens(cluster):
    join = yaml.safe_load(cluster.guests["server-1"].run(f"cat {JOIN}"))
    return {user: join[key].rpartition(":")[2] for user, key in (("server", "token"), ("node", "agent-token"))}


def accepted(cluster, server, passwords):
    """The users whose password the server takes."""

    def status(user, path):
        url = f"https://{cluster.address(server)}:6443{path}"
        return cluster.namespace.run("curl", "-sko/dev/null", "-w%{http_code}", "-u", f"{user}:{passwords[user]}", url)

    paths = {"server": "/db/info", "node": "/v1-k3s/config"}
    return {user for user, path in paths.items() if status(user, path) == "200"}


def opens(cluster, server, kubeconfig):
    where = f"--server=https://{cluster.address(server)}:6443"
    command = ("--kubeconfig", kubeconfig, where, "--insecure-skip-tls-verify", "get", "--raw=/api/v1/nodes")
    return cluster.namespace.attempt(PROGRAMS / "kubectl", *command).returncode == 0


def key_of_secret(cluster):
    url = f"--endpoints={cluster.address('server-1')}:2379"
    stored = cluster.namespace.run("etcdctl", url, "get", "/registry/secrets/default/vault", "-w", "json")
    return base64.b64decode(yaml.safe_load(stored)["kvs"][0]["value"]).split(b":")[4]


def test_everything_is_rotated_through_kills_and_the_old_credentials_are_refused(tmp_path):
    servers = ("server-1", "server-2", "server-3")
    with on_libvirt(tmp_path, *servers, "agent-1", k3s_config={"secrets-encryption": True}) as cluster:
        cluster.run("site")
        cluster.kubectl("create", "secret", "generic", "vault", "--from-literal=key=value")
        kubeconfig = shutil.copy(cluster.state / "kubeconfig", tmp_path / "colleague")
        old, key, members = tokens(cluster), key_of_secret(cluster), cluster.etcd_members("server-1")
        assert accepted(cluster, "server-2", old) == {"server", "node"} and opens(cluster, "server-2", kubeconfig)
        assert "would be taken: 1. take an etcd snapshot" in cluster.run("rotate", "--check", cluster_rotate="all").text

        output = ""
        for subject in ("encryption_key", "tokens", "authorities"):
            killed = cluster.start("rotate", cluster_rotate="all", confirm="lab")
            turn = f"\n  rotate server-2 ({subject})\n"
            wait_for(lambda: turn in killed.output or killed.process.poll() is not None, turn, seconds=600)  # noqa: B023
            output += killed.kill().output
            assert turn in killed.output, killed.output
            assert "is unfinished; run rotate again" in cluster.run("status").text
        output += cluster.run("rotate", confirm="lab", timeout=900).output

        new = tokens(cluster)
        assert not any(token in output for token in (*old.values(), *new.values()))
        for server in servers:
            assert accepted(cluster, server, old) == set() and accepted(cluster, server, new) == {"server", "node"}
            assert opens(cluster, server, cluster.state / "kubeconfig") and not opens(cluster, server, kubeconfig)
        assert key_of_secret(cluster) != key and cluster.get("secret", "vault")["data"] == {"key": "dmFsdWU="}
        assert cluster.etcd_members("server-1") == members and len(list(cluster.state.glob("backups/*"))) == 1
        assert "K10" in cluster.guests["agent-1"].run(f"cat {JOIN}")
        assert cluster.run("site").changed == 0

        cluster.add("agent-2")
        cluster.run("site")
        assert cluster.ready_nodes() == {*servers, "agent-1", "agent-2"}


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    with on_libvirt(tmp_path_factory.mktemp("single"), "server-1", "agent-1", k3s_token="the-first-token") as cluster:
        cluster.run("site")
        yield cluster


def test_certificates_need_nothing_stored_and_a_key_that_is_not_there_is_refused(single):
    def certificate():
        return single.guests["server-1"].run(f"cat {SERVER}/tls/client-admin.crt")

    refused = single.run("rotate", fails=True, cluster_rotate="encryption_key", confirm="lab")
    assert "encryption_key cannot be rotated: k3s_config has no secrets-encryption" in refused.text
    before, secrets = certificate(), (single.state / "secrets.yml").read_text()
    single.run("rotate", cluster_rotate="certificates", confirm="lab", cluster_secrets=secrets)
    assert certificate() != before and (single.state / "secrets.yml").read_text() == secrets


def test_a_server_that_restarts_between_the_two_tokens_is_brought_back(single):
    server, old = single.guests["server-1"], tokens(single)
    server.run("mkdir /etc/rancher/k3s/config.yaml.d/.kiln-partial")
    assert "Stopped at: the tokens" in single.run("rotate", fails=True, cluster_rotate="tokens", confirm="lab").text
    server.run("rmdir /etc/rancher/k3s/config.yaml.d/.kiln-partial; systemctl restart --no-block k3s")
    wait_for(lambda: "different token" in server.run("journalctl -u k3s -n 20"), "k3s to fail", seconds=90)
    assert "rotate was cut short while it changed the tokens" in single.run("site", fails=True).text
    single.run("rotate", confirm="lab")
    assert accepted(single, "server-1", old) == set() and single.ready_nodes() == {"server-1", "agent-1"}


def test_a_backup_from_before_restores_with_its_own_keys_and_says_so(single):
    with single.keeping_data():
        single.run("rotate", cluster_rotate="ssh_key,authorities", confirm="lab")
        backup = min(single.state.glob("backups/*"))
        single.run("backup")
        assert "older than a rotation" not in single.run("restore", confirm="lab").text
    assert "older than a rotation" in single.run("restore", confirm="lab", cluster_backup=backup).text
    assert tokens(single)["server"] == "the-first-token" and single.ready_nodes() == {"server-1", "agent-1"}
    assert single.run("site").changed == 0
