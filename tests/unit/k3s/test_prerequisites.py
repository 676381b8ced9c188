"""The scripts that give k3s what it needs of the RHEL family, run by the real shell among stand-ins for its tools."""

import subprocess

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.layout import Paths
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.prerequisites import provide
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.probe import Seen, probe_script
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems

from tests.unit.k3s.runs import run_of

AGENT = Paths(is_server=False, data_dir="/var/lib/rancher/k3s")
# A cloud image of EL 10: SELinux is on, and neither the policy nor the netfilter modules are there.
TOOLS = {
    "selinuxenabled": "true",
    "rpm": 'grep -qs "$2" "$STATE/installed"',
    "modprobe": 'grep -qs "kernel-modules-extra-$(uname -r)" "$STATE/installed"',
    "rm": "true",
    "dnf": """
case "$*" in
*--disablerepo=\\**.rpm) echo k3s-selinux >>"$STATE/installed" ;;
*) [ -e "$STATE/online" ] && echo "$*" >>"$STATE/installed" || { echo "Failed to download metadata" >&2; exit 1; } ;;
esac""",
}


class Node:
    def __init__(self, folder):
        self.folder, self.uploads = folder, []
        for name, script in TOOLS.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    def install_packages(self, script):
        environment = {"PATH": f"{self.folder}:/usr/bin:/bin", "STATE": str(self.folder)}
        done = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise KilnError(done.stderr)
        return done.stdout

    def upload(self, file, target):
        self.uploads.append(file.name)

    def lacks(self):
        return Seen.parse(AGENT, self.install_packages(probe_script(AGENT))).lacks - {"route"}

    def provide(self, lacks, **variables):
        run = run_of(self.folder, **variables)
        changes = provide(run, self, run.machines["agent-1"].spec, Seen(AGENT, lacks=frozenset(lacks)))
        return [change.field for change in changes], run.notes


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_a_node_with_repositories_gets_the_running_kernels_modules_and_the_policy(node):
    (node.folder / "online").touch()
    assert node.lacks() == {"modules", "policy"}
    assert node.provide(node.lacks()) == (["kernel-modules-extra", "k3s-selinux"], [])
    assert node.lacks() == set()


def test_modules_that_cannot_be_had_are_named_before_any_wait(node):
    with pytest.raises(KilnError, match=r"vm_image: .*kernel-modules-extra.*Failed to download"):
        node.provide({"modules"})


def test_an_air_gap_goes_on_without_the_policy_unless_it_was_asked_for(node):
    changes, (note,) = node.provide({"policy"})
    assert changes == [] and "runs unconfined" in note and "k3s_selinux_rpms" in note
    with pytest.raises(KilnError, match=r"k3s_selinux_rpms: .*selinux: true needs it"):
        node.provide({"policy"}, k3s_config={"selinux": True})


def test_an_air_gap_takes_the_policy_from_the_controller(node):
    (node.folder / "policy.rpm").touch()
    assert node.provide({"policy"}, k3s_selinux_rpms="policy.rpm") == (["k3s-selinux"], [])
    assert (node.uploads, node.lacks()) == (["policy.rpm"], {"modules"})


def test_a_node_without_a_default_route_is_not_waited_for(node):
    with pytest.raises(KilnError, match="vm_gateway: the node has no default route"):
        node.provide({"route"})
    assert node.provide({"route"}, k3s_config={"flannel-iface": "eth0"}) == ([], [])


@pytest.mark.parametrize(
    ("variables", "exists", "verdict"),
    [
        ({}, False, "errors"),
        ({"vm_user_data": {"bootcmd": ["ip route add default dev eth0"]}}, False, "warnings"),
        ({"k3s_config": {"flannel-iface": "eth0"}}, False, "warnings"),
        ({"vm_gateway": "10.0.0.1"}, False, None),
        ({"vm_ip": "dhcp"}, False, None),
        ({}, True, None),
    ],
)
def test_a_new_node_needs_a_gateway(tmp_path, variables, exists, verdict):
    run, problems = run_of(tmp_path, hosts={"agent-1": variables}), Problems()
    run.machines["agent-1"].exists = exists
    DISTRIBUTION.prepare(run, problems)
    found = {kind: lines for kind in ("errors", "warnings") if (lines := getattr(problems, kind))}
    assert list(found) == [verdict] * bool(verdict)
    assert all(line.startswith("agent-1: vm_gateway: ") for lines in found.values() for line in lines)
