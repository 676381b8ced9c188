"""The user's own tasks on the nodes of a k3s cluster that only a bastion reaches. The tests run in order."""

import pytest

from tests.integration.k3s.cluster import NETWORK, Cluster, container_nodes
from tests.integration.libvirt.test_destroy import step_through
from tests.lab.lan import USER, Lan
from tests.lab.watcher import Watcher

BASTION = f"{USER}@192.168.10.2"
MOVED_SSHD = {"runcmd": ["echo Port 2222 >/etc/ssh/sshd_config.d/port.conf", "systemctl restart ssh"]}


def note(cluster, hook, what):
    """A hook that writes a line on the node."""
    task = {"ansible.builtin.raw": f"echo {hook} {{{{ inventory_hostname }}}} {what} >>hooks.log"}
    return str(cluster.write(f"{hook}.yml", [task | {"changed_when": False}]))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    hosts = {"libvirt_hosts": {"hosts": {"kvm": {"ansible_host": "192.168.10.2", "ansible_user": USER}}}}
    with Lan() as lan, container_nodes() as guests:
        hypervisor = lan.add_hypervisor(2)
        # A bridge, so Kiln has no reason of its own to go through the hypervisor.
        hypervisor.add_bridge("inner", f"{NETWORK}.1/24")
        network = {"vm_bridge": "inner", "vm_gateway": f"{NETWORK}.1", "vm_boot_timeout": 120}
        cluster = Cluster(tmp_path_factory.mktemp("own"), lan.controller, guests, hosts, ["server-1"], **network)
        cluster.add("agent-1", ansible_port=2222, vm_user_data=MOVED_SSHD)
        lax = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
        cluster.write("inventory/host_vars/agent-1.yml", {"ansible_ssh_common_args": f"-J {BASTION} {lax}"})
        cluster.host("server-1")["ansible_ssh_common_args"] = f"-o ProxyCommand='ssh -W %h:%p -q {BASTION}'"
        with Watcher(hypervisor, guests):
            yield cluster


def log(cluster, node):
    return cluster.ssh(node, "cat hooks.log; rm hooks.log").splitlines()


def then_on_workers(cluster, command, playbook="site"):
    own = {"hosts": "workers", "gather_facts": False, "tags": "mine", "tasks": [{"ansible.builtin.raw": command}]}
    return cluster.write("mine.yml", [{"ansible.builtin.import_playbook": f"kiln.cluster.{playbook}"}, own])


def test_tags_leave_kubernetes_for_later(cluster):
    assert "its VM does not run yet" in cluster.run("site", "--tags", "kubernetes", fails=True).text
    cluster.run("site", "--skip-tags", "kubernetes")
    assert "rancher" not in cluster.ssh("server-1", "ls /etc")


def test_a_hook_runs_before_kubernetes_and_the_next_play_reaches_its_hosts(cluster):
    cluster.vars["node_hooks"] = {"before_kubernetes": note(cluster, "first", "$(ls /etc | grep -c rancher)")}
    result = cluster.run(
        then_on_workers(cluster, "echo I am $(hostname) at ${SSH_CONNECTION##* }"), "-vvvv", "-tkubernetes,mine"
    )
    assert cluster.namespace.attempt("ip", "route", "get", cluster.address("server-1")).returncode != 0
    assert "I am agent-1 at 2222" in result.text
    assert "<server-1> EXEC ssh " in result.text and " EXEC ssh -N " in result.text
    assert [log(cluster, node) for node in ("server-1", "agent-1")] == [["first server-1 0"], ["first agent-1 0"]]
    status = cluster.status()
    assert status["founded"] and [row["ready"] for row in status["nodes"].values()] == [True, True]


def test_the_check_mode_keyword_keeps_reach_from_changing_logins(cluster):
    del cluster.vars["node_hooks"]
    roles = ["kiln.cluster.machines", {"role": "kiln.cluster.reach", "check_mode": True}]
    mine = cluster.write("mine.yml", [{"hosts": "localhost", "gather_facts": False, "roles": roles}])
    assert "password: as before" in cluster.run(mine, vm_password_hash="$6$salt$hash").text
    assert "2 to change" in cluster.run("site", "--check", vm_password_hash="$6$salt$hash").text
    assert "$6$salt" not in cluster.guests["agent-1"].run("getent shadow kiln")


def test_a_port_meant_for_the_hypervisors_and_any_proxy_command_still_lead_there(cluster):
    cluster.host("server-1").update(
        ansible_port=2200, ansible_ssh_common_args=f"-o ProxyCommand='ssh {BASTION} nc %h %p'"
    )
    text = cluster.run("site").text
    assert "server-1: ansible_port: no sshd answers at 2200, so Kiln uses 22" in text
    assert f"ssh -fND 1080 -F {cluster.state}/ssh_config server-1" in text
    cluster.host("server-1").update(ansible_port=22, ansible_ssh_common_args=f"-J {BASTION}")


def test_no_vm_restarts_without_its_drain_and_hooks_surround_the_turn(cluster):
    boot = "$(cat /run/same-boot 2>/dev/null)"
    cluster.guests["agent-1"].run("echo old >/run/same-boot")
    turn = "{{ rolling_turn.verb }} " + boot
    cluster.vars["node_hooks"] = {f"{when}_turn": note(cluster, when, turn) for when in ("before", "after")}
    cluster.host("agent-1")["vm_memory"] = "640M"
    cluster.run("site")
    output = step_through(cluster, "site", "Guard the quorum", "-e", "cluster_allow_restart=true")
    assert "the step 'open: restart agent-1" in output.replace("''", "'")
    assert log(cluster, "agent-1") == ["before agent-1 restart old"]

    cluster.run("site", "--tags", "kubernetes", cluster_allow_restart=True)
    assert log(cluster, "agent-1") == ["before agent-1 restart old", "after agent-1 restart"]
    assert cluster.ssh("server-1", "ls") == ""


def test_a_hook_that_fails_stops_the_turn(cluster):
    cluster.vars["node_hooks"] = {"before_turn": cluster.write("no.yml", [{"ansible.builtin.fail": {"msg": "busy"}}])}
    before = cluster.processes("agent-1")
    assert "Guard the quorum" not in cluster.run("replace", "--limit", "agent-1", fails=True).text
    assert cluster.processes("agent-1") == before
    del cluster.vars["node_hooks"]


def test_the_next_play_checks_host_keys_whatever_the_inventory_says(cluster):
    cluster.env["ANSIBLE_HOST_KEY_CHECKING"] = "false"
    cluster.guests["agent-1"].run("rm /etc/ssh/ssh_host_* && ssh-keygen -A && systemctl restart ssh")
    cluster.env["ANSIBLE_SSH_ARGS"] = "-o ControlPath=none"  # An earlier play's connection is still open.
    result = cluster.run(then_on_workers(cluster, "true", "status"), fails=True)
    assert "Host key verification failed" in result.text.partition("PLAY [workers]")[2]
