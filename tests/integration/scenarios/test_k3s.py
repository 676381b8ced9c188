"""From an empty hypervisor to `kubectl get nodes`, on container nodes and with the stand-in for k3s."""

from functools import partial

import pytest

from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.project import Project
from tests.lab.scenario import cluster, ready_nodes
from tests.lab.watcher import Watcher
from tests.standins.k3s import binary


@pytest.fixture
def guests(fresh_hypervisor):
    with Guests(partial(Container, binds=binary.mounts())) as guests, Watcher(fresh_hypervisor, guests):
        yield guests


@pytest.fixture
def example(tmp_path, fresh_hypervisor, guests, idle_image):
    overrides = {"vm_image": {"url": idle_image}, "k3s_binary": binary.write(tmp_path / "k3s")}
    return partial(Project.from_example, folder=tmp_path, namespace=fresh_hypervisor, **overrides)


def test_the_shipped_inventory(example, fresh_hypervisor):
    project = example("inventory")
    with cluster(project, "lab", project.members()):
        expected = {"server-1": "192.168.150.11", "agent-1": "192.168.150.21", "agent-2": "192.168.150.22"}
        assert ready_nodes(project) == expected
        assert project.kubectl("config", "current-context") == "lab"
    for listing in ("list", "net-list", "pool-list"):
        assert fresh_hypervisor.virsh(listing, "--all", "--name") == ""


def test_the_flatcar_example(example, fresh_hypervisor, guests):
    project = example("examples/libvirt-flatcar", vm_first_boot="ignition")
    expected = {"controller-1": "192.168.160.11", "worker-1": "192.168.160.101", "worker-2": "192.168.160.102"}
    with cluster(project, "flatcar", expected):
        assert ready_nodes(project) == expected
        assert [fresh_hypervisor.virsh("vcpucount", name, "--current") for name in expected] == ["2", "4", "4"]

        assert guests["worker-1"].attempt("command -v python3").returncode != 0
        assert project.ssh("worker-1", "whoami; ls /opt/bin/k3s").split() == ["core", "/opt/bin/k3s"]
        assert project.ssh("worker-1", "cat /etc/flatcar/update.conf") == "REBOOT_STRATEGY=off"

        assert project.ssh("worker-1", "getent ahostsv4 controller-1.k8s.internal").split()[0] == "192.168.160.11"
        network = fresh_hypervisor.virsh("net-dumpxml", "flatcar")
        assert "localOnly='yes'" in network
        assert "ip='192.168.160.101'" in network
