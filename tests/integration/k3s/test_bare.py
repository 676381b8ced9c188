"""Machines that are no VMs, with a login of their owner's and no hypervisor at all. The tests build on each other."""

import json
import shutil
from contextlib import contextmanager

import pytest
from sandbox.commands import wait_for
from sandbox.namespace import Namespace

from tests.integration.k3s.cluster import NETWORK, NEXT_VERSION, Cluster, container_nodes, on_libvirt
from tests.lab.guests import Machine, Nic
from tests.lab.owner import Owner, static_network

MARK = "/var/lib/kiln/mark.json"
PASSWORD = "sudo's pass-word"


def plug_in(cluster, owner, name, bridge, sudo_password=None):
    address = cluster.address(name)
    mac = f"52:54:00:00:00:{address.rpartition('.')[2]}"
    files = {
        "user-data": owner.user_data(sudo_password),
        "meta-data": json.dumps({"instance-id": name, "local-hostname": "raspberrypi"}),
        "network-config": json.dumps(static_network(mac, f"{address}/24", f"{NETWORK}.1")),
    }
    seed = {file: text.encode() for file, text in files.items()}
    cluster.guests.start(Machine(name, name, seed, (Nic(mac, bridge),), cluster.namespace))
    owner.meet(cluster.guests[name], address)
    cluster.add(name, vm_hypervisor="none", ansible_host=address, **owner.variables)
    del cluster.host(name)["vm_ip"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    with Namespace() as lan, container_nodes() as guests:
        lan.add_bridge("lan", f"{NETWORK}.1/24")
        cluster, owner = Cluster(folder, lan, guests, {}, ()), Owner(folder)
        for name in ("vm_image", "vm_cpus", "vm_memory", "vm_disk"):
            del cluster.vars[name]
        plug_in(cluster, owner, "server-1", "lan")
        plug_in(cluster, owner, "agent-1", "lan", PASSWORD)
        cluster.host("agent-1")["ansible_become_password"] = PASSWORD
        yield cluster


@contextmanager
def unplugged(cluster, name):
    cluster.guests[name].run("systemctl stop ssh.socket ssh || systemctl stop ssh")
    try:
        yield
    finally:
        cluster.guests[name].run("systemctl start ssh")


def is_marked(cluster, name):
    return cluster.guests[name].path(MARK).exists()


def test_a_silent_machine_stops_the_founding(cluster):
    with unplugged(cluster, "agent-1"):
        result = cluster.run("site", fails=True)
    assert "A new cluster needs every machine to answer" in result.text and "agent-1" in result.text
    assert not is_marked(cluster, "server-1") and not list(cluster.folder.glob("**/secrets.yml"))


def test_a_machine_with_a_k3s_of_its_own_is_left_alone(cluster):
    cluster.guests["agent-1"].run("mkdir -p /var/lib/rancher/k3s/agent")
    result = cluster.run("site", fails=True)
    cluster.guests["agent-1"].run("rm -r /var/lib/rancher")
    assert "agent-1: ansible_host: the machine has k3s, and no mark of Kiln's; run kiln.cluster.adopt" in result.text
    assert not is_marked(cluster, "server-1")


def test_they_become_a_cluster(cluster):
    preview = cluster.run("site", "--check", "--diff")
    assert "+cluster: founded here" in preview.output and not is_marked(cluster, "server-1")
    keys = cluster.guests["agent-1"].run("cat ~pi/.ssh/authorized_keys")

    result = cluster.run("site", "-vvvv", "--diff")

    assert cluster.ready_nodes() == {"server-1", "agent-1"}
    assert "pass-word" not in result.output and "WARNING" not in result.output
    assert cluster.guests["agent-1"].run("cat ~pi/.ssh/authorized_keys") == keys
    assert json.loads(cluster.guests["server-1"].run(f"cat {MARK}"))["details"]["record"]["founded"]
    assert cluster.run("site").changed == 0


@pytest.mark.slow
def test_status_backup_upgrade_and_restart(cluster):
    row = cluster.status()["nodes"]["agent-1"]
    assert (row["hypervisor"], row["address"], row["ready"]) == ("none", cluster.address("agent-1"), True)
    cluster.use_version(NEXT_VERSION)
    cluster.run("upgrade")
    assert set(cluster.versions().values()) == {NEXT_VERSION}
    assert len(list((cluster.state / "backups").iterdir())) == 1

    before = cluster.processes("server-1", "agent-1")
    cluster.host("agent-1")["k3s_config"] = {"kubelet-arg": ["max-pods=50"]}
    cluster.run("site", cluster_allow_restart=True)
    after = cluster.processes("server-1", "agent-1")
    assert after["server-1"] == before["server-1"] and after["agent-1"] != before["agent-1"]


@pytest.mark.slow
def test_their_server_keeps_an_unfinished_runs_claim(cluster):
    shutil.copytree(cluster.state, cluster.folder / "elsewhere")
    cluster.host("agent-1")["k3s_config"] = {"kubelet-arg": ["max-pods=60"]}
    roles = ("machines", "reach", "k3s")
    cluster.tasks([{"import_role": {"name": f"kiln.cluster.{role}", "tasks_from": "steps"}} for role in roles])
    second = cluster.run("site", fails=True, cluster_state_dir=cluster.folder / "elsewhere")
    assert "holds a claim on server-1" in second.text
    cluster.run("site", cluster_allow_restart=True)
    assert "claim" not in cluster.guests["server-1"].run("ls /var/lib/kiln")


def test_replace_says_why_it_cannot(cluster):
    assert "no root disk of Kiln's to swap" in cluster.run("replace", "--limit=agent-1", fails=True).text


@pytest.mark.slow
def test_reboot_asks_the_machine_and_waits_for_its_new_boot(cluster):
    """Nothing may reboot in a container, so the request is only noted, and the test cycles the power."""
    node, shim = cluster.guests["agent-1"], "/usr/local/bin/systemctl"
    script = '#!/bin/sh\nif [ "$1" = reboot ]; then exec touch /run/asked; fi\nexec /usr/bin/systemctl "$@"\n'
    node.run(f"install /dev/stdin {shim}", input=script)
    assert node.run("sudo sh -c 'command -v systemctl'") == shim
    run = cluster.start("reboot", "--limit", "agent-1")
    wait_for(node.path("/run/asked").exists, "the request")
    node.run(f"rm {shim}")
    cluster.guests.start(cluster.guests.machines["agent-1"])
    assert run.wait().rc == 0, run.output
    assert "agent-1" in cluster.ready_nodes()


@pytest.mark.slow
def test_release_and_adopt_restart_nothing(cluster):
    before = cluster.processes("server-1", "agent-1")
    cluster.run("release", confirm="lab")
    assert not is_marked(cluster, "server-1") and not is_marked(cluster, "agent-1")
    cluster.run("adopt", confirm="lab")
    assert is_marked(cluster, "server-1") and is_marked(cluster, "agent-1")
    cluster.run("site", cluster_allow_restart=True)
    assert cluster.processes("server-1", "agent-1") == before


@pytest.mark.slow
def test_a_dead_machine_leaves_the_cluster_and_is_cleared_when_it_returns(cluster, monkeypatch):
    monkeypatch.setitem(cluster.host("agent-1"), "vm_state", "absent")
    cluster.guests["agent-1"].run("systemctl stop k3s-agent")
    with unplugged(cluster, "agent-1"):
        assert "Kubernetes may still be on it" in cluster.run("site").text
    assert cluster.nodes().keys() == {"server-1"} and is_marked(cluster, "agent-1")
    cluster.run("site")
    assert not is_marked(cluster, "agent-1")

    monkeypatch.undo()
    cluster.run("site")
    assert cluster.ready_nodes() == {"server-1", "agent-1"}


def test_removal_takes_kubernetes_off_and_leaves_the_rest(cluster):
    agent = cluster.guests["agent-1"]
    boot = agent.run("cat /proc/sys/kernel/random/boot_id")
    volume = "'/var/lib/kubelet/pods/1/my volume'"
    agent.run(f"mkdir -p /srv/photos {volume} && echo dear >/srv/photos/1 && mount --bind /srv/photos {volume}")
    agent.run("echo mine >/var/lib/rancher/k3s/notes")
    cluster.host("agent-1")["vm_state"] = "absent"

    cluster.run("site")

    assert cluster.nodes().keys() == {"server-1"}
    assert agent.run("cat /srv/photos/1; ls /var/lib/rancher/k3s").split() == ["dear", "notes"]
    assert agent.run("find /etc /usr/local/bin /var/lib -name '*k3s*' -o -name kubelet -o -name kiln") == (
        "/var/lib/rancher/k3s"
    )
    assert agent.attempt("systemctl is-active k3s-agent").returncode != 0
    assert agent.run("cat /proc/sys/kernel/random/boot_id") == boot


def test_destroy_waits_for_a_silent_machine_and_then_clears_it(cluster):
    secrets = cluster.state / "secrets.yml"
    with unplugged(cluster, "server-1"):
        cluster.run("destroy", confirm="lab", fails=True)
    assert secrets.exists()

    assert "Cluster lab is gone" in cluster.run("destroy", confirm="lab").text
    assert not is_marked(cluster, "server-1") and not cluster.guests["server-1"].path("/var/lib/rancher").exists()


@pytest.mark.slow
def test_a_machine_joins_beside_vms(tmp_path):
    with on_libvirt(tmp_path, "server-1") as cluster:
        cluster.run("site")
        bridge = cluster.guests.machines["server-1"].nics[0].bridge
        plug_in(cluster, Owner(tmp_path), "server-2", bridge)

        cluster.run("site")

        assert cluster.ready_nodes() == cluster.etcd_members("server-1").keys() == {"server-1", "server-2"}
        assert cluster.namespace.virsh("list", "--all", "--name").split() == ["server-1"]
        cluster.host("server-2")["vm_state"] = "absent"
        cluster.run("site")
        assert cluster.etcd_members("server-1").keys() == {"server-1"} and not is_marked(cluster, "server-2")
