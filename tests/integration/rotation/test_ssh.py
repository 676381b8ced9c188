"""Kiln's SSH key and the host keys, against the real sshd. The tests share their VMs, and run in order."""

import shutil
import time

import pytest

from tests.integration.k3s.cluster import on_libvirt

NAMES = ("clouded", "ignited")
BOTH = {"cluster_rotate": "ssh_key,host_keys", "confirm": "lab"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with on_libvirt(tmp_path_factory.mktemp("ssh"), cluster_distribution="none", k3s_binary=None) as cluster:
        nodes = {name: {"vm_ip": f"192.168.150.{number}"} for number, name in enumerate(NAMES, 31)}
        nodes["ignited"]["vm_first_boot"] = "ignition"
        cluster.hosts["vms"] = {"hosts": nodes}
        cluster.run("site")
        yield cluster


def keys(cluster):
    return {name: (cluster.state / name).read_text() for name in ("id_ed25519", "known_hosts", "secrets.yml")}


def log_in(cluster, node, **older):
    """With the state folder's files, or with older ones in their place. Gives what ssh complains of."""
    folder = cluster.folder / "colleague"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(cluster.state, folder)
    for name, text in older.items():
        (folder / name).write_text(text)
    config = folder / "ssh_config"
    config.write_text(config.read_text().replace(str(cluster.state), str(folder)))
    done = cluster.namespace.attempt("ssh", "-F", config, "-oBatchMode=yes", node, "true")
    return done.stderr if done.returncode else ""


def test_it_waits_for_vault_and_then_the_old_keys_open_nothing(cluster):
    old, machines = keys(cluster), dict(cluster.guests.machines)
    assert "add -e confirm=lab" in cluster.run("rotate", fails=True, cluster_rotate="all").text
    assert (
        "lab: cluster_rotate: tokens cannot"
        in cluster.run("rotate", "--check", cluster_rotate="tokens", fails=True).text
    )
    cluster.vars["cluster_secrets"] = old["secrets.yml"]
    waiting = cluster.run("rotate", fails=True, **BOTH)
    assert "encrypt_string --stdin-name cluster_secrets" in waiting.text
    assert [log_in(cluster, name, **old) for name in NAMES] == ["", ""]

    cluster.vars["cluster_secrets"] = keys(cluster)["secrets.yml"]
    shutil.rmtree(cluster.state)
    rotated = cluster.run("rotate", "-vvv", **BOTH)
    assert keys(cluster)["secrets.yml"] == cluster.vars["cluster_secrets"]
    assert keys(cluster)["id_ed25519"].splitlines()[2] not in rotated.output
    for name in NAMES:
        assert log_in(cluster, name) == ""
        assert "Permission denied (" in log_in(cluster, name, id_ed25519=old["id_ed25519"])
        assert "Host key verification failed" in log_in(cluster, name, known_hosts=old["known_hosts"])
    after = cluster.run("site")
    assert after.changed == 0 and "rebuild" not in after.text and cluster.guests.machines == machines

    stale = cluster.run("site", fails=True, cluster_secrets=old["secrets.yml"], cluster_state_dir=cluster.folder / "ci")
    assert "cluster_secrets: is older than the cluster's last rotation" in stale.text
    del cluster.vars["cluster_secrets"]


@pytest.mark.slow
def test_a_stopped_node_is_named_before_anything_changes(cluster):
    cluster.run("site", "--limit", "ignited", vm_state="stopped")
    before = keys(cluster)
    assert "ignited: vm_state: stopped, it would miss" in cluster.run("rotate", fails=True, **BOTH).text
    assert keys(cluster) == before
    cluster.run("site")


@pytest.mark.slow
def test_killed_at_any_task_kiln_gets_in_and_the_next_run_finishes(cluster):
    old, tasks, kills = keys(cluster), 4, 0
    while True:
        run = cluster.start("rotate", "-v", **BOTH)
        while run.process.poll() is None and run.output.partition("rotate : Store")[2].count("TASK [") < tasks:
            time.sleep(0.02)
        if "Rotated: " in run.kill().text:
            break
        assert "does not answer over SSH" not in cluster.run("status").text
        assert all(log_in(cluster, name) == "" for name in NAMES)
        tasks, kills = tasks + 5, kills + 1
    assert kills >= 3 and cluster.run("site").changed == 0
    assert all("Permission denied (" in log_in(cluster, name, id_ed25519=old["id_ed25519"]) for name in NAMES)


@pytest.mark.slow
def test_new_guests_get_the_new_keys_also_after_destroy(cluster):
    cluster.vars["cluster_secrets"] = keys(cluster)["secrets.yml"]
    before = keys(cluster)
    cluster.run("replace", "--limit", "clouded")
    cluster.run("destroy", confirm="lab")
    cluster.run("site")
    assert keys(cluster) == before and log_in(cluster, "clouded") == ""
