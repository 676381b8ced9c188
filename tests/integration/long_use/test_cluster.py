"""Seeded sequences of the real playbooks on a k3s cluster on the simulator. Each has every operation, in any order."""

import random
import re
import time

import pytest
from sandbox.namespace import Namespace

from tests.integration.k3s.cluster import NETWORK, NEXT_VERSION, Cluster, container_nodes
from tests.integration.long_use import simulator
from tests.integration.maintenance.test_guests import PUBLISH
from tests.standins.proxmox import Proxmox

OPERATIONS = (
    "site",
    "restarts",
    "upgrade",
    "update",
    "replace",
    "move",
    "reboot",
    "power",
    "backup",
    "restore",
    "rotate",
)
SUBJECTS = ("ssh_key", "host_keys", "tokens", "certificates", "authorities")
SHOWN_TASKS = {"backup": 1, "restore": 3, "rotate": 24}  # About how many; only those that change something are shown.
NODES = ("server-1", "agent-1")


class ClusterSequence:
    def __init__(self, cluster, pve, seed):
        self.cluster, self.pve, self.dice = cluster, pve, random.Random(seed)
        self.written = set()  # The ConfigMaps that the cluster must have.
        self.cut_short = 0

    def play(self):
        cluster, pve = self.cluster, self.pve
        empty, foreign = simulator.contents(pve), simulator.foreign(pve)
        self.run("site")
        disks = simulator.data_disks(pve)
        assert len(disks) == len(NODES)
        self.write("first")
        cluster.run("backup")
        for operation in self.dice.sample(OPERATIONS, len(OPERATIONS)):
            self.edit()
            getattr(self, operation)()
            assert self.written <= set(cluster.kubectl("get", "configmaps", "-oname").split())
            before, disks = disks, simulator.data_disks(pve)
            assert before.items() <= disks.items()

        assert self.cut_short >= 3, "the kills came too late to prove anything"
        cluster.run("site", cluster_allow_restart=True)
        assert cluster.run("site").changed == 0
        cluster.status(cluster_fail_on_drift=True)
        assert simulator.foreign(pve) == foreign
        self.run("destroy", confirm="lab")
        assert simulator.contents(pve) == empty and simulator.foreign(pve) == foreign

    def edit(self):
        """Any later operation meets it unapplied."""
        dice, node = self.dice, self.cluster.host(self.dice.choice(NODES))
        node |= dice.choice(
            [
                {"vm_cpus": dice.randint(1, 3)},
                {"vm_description": f"edit {dice.random()}"},
                {"vm_extra_disks": node["vm_extra_disks"] | {dice.choice("yz"): 1}},
                {"node_labels": {"lab/round": str(dice.randint(1, 9))}},
                {"k3s_config": {"kubelet-arg": [f"max-pods={dice.randint(50, 60)}"]}},
            ]
        )

    def run(self, playbook, *arguments, **variables):
        """Most runs are cut short, or lose a reply. Then one more must finish the work."""
        kind = self.dice.choice(["kill", "kill", "lost reply", ""])
        point, delay = self.dice.random(), self.dice.random()
        print("SEQUENCE:", playbook, arguments, variables, kind, point)
        if kind == "kill":
            run = self.cluster.start(playbook, *arguments, **variables)
            headings = 2 + int(point * SHOWN_TASKS.get(playbook, 5))
            while run.process.poll() is None and len(re.findall(r"(PLAY|TASK) \[", run.output)) < headings:
                time.sleep(0.02)
            time.sleep(delay)
            print((first := run.kill()).output)
            self.pve.settle()
            assert first.rc in (0, -9)
        else:
            fault = self.pve.faults.lose_reply(simulator.WRITES, times=int(bool(kind)), skip=int(point * 8))
            first = self.cluster.run(playbook, *arguments, fails=None, **variables)
            self.pve.faults.clear()
            assert first.rc == 0 or fault.fired
        if first.rc:
            self.cut_short += 1
            self.cluster.run(playbook, *arguments, **variables)

    def write(self, name):
        self.written.add(self.cluster.kubectl("create", "configmap", name, "-oname"))

    def site(self):
        self.run("site")

    def restarts(self):
        self.cluster.host(name := self.dice.choice(NODES))["vm_memory"] = "768M"
        self.run("site", cluster_allow_restart=True)
        assert self.pve.vm(name).config["memory"] == "768"

    def upgrade(self):
        self.cluster.use_version(NEXT_VERSION)
        self.run("upgrade")
        assert self.cluster.versions() == dict.fromkeys(NODES, NEXT_VERSION)

    def update(self):
        for guest in (guests := [self.cluster.guests[name] for name in NODES]):
            guest.run(PUBLISH.format(version=1, postinst="") + "dpkg -i demo-1.deb")
            guest.run(PUBLISH.format(version=2, postinst="touch /run/reboot-required" * self.dice.randint(0, 1)))
        self.run("update")
        assert [guest.run("dpkg-query -W demo").split() for guest in guests] == [["demo", "2"]] * len(NODES)

    def replace(self):
        self.cluster.guests[name := self.dice.choice(NODES)].run("touch /srv/old")
        self.run("replace", "--limit", name)
        assert not self.cluster.guests[name].path("/srv/old").exists()

    def move(self):
        name = self.dice.choice(NODES)
        (target,) = self.pve.nodes.keys() - {self.pve.vm(name).node.name}
        self.cluster.host(name)["vm_hypervisor"] = target
        self.run("move")
        assert self.pve.vm(name).node.name == target

    def reboot(self):
        before = self.cluster.processes(*NODES)
        self.run("reboot")
        assert not before.items() & self.cluster.processes(*NODES).items()

    def power(self):
        self.run("stop")
        assert not any(self.pve.vm(name).running for name in NODES)
        self.run("start")
        assert self.cluster.ready_nodes() == set(NODES)

    def backup(self):
        self.write("backed-up")
        self.run("backup")

    def restore(self):
        """From the newest backup, whichever operation took it."""
        self.cluster.kubectl("delete", "configmap", "first")
        self.run("restore", confirm="lab")

    def rotate(self):
        secrets = (self.cluster.state / "secrets.yml").read_text()
        self.run("rotate", confirm="lab", cluster_rotate=["ssh_key", *self.dice.sample(SUBJECTS[1:], 2)])
        assert (self.cluster.state / "secrets.yml").read_text() != secrets


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(3))
def test_every_operation_in_any_order_converges_and_loses_nothing(tmp_path, seed):
    with (
        Namespace() as namespace,
        container_nodes(read_only_usr=False) as guests,
        Proxmox(
            tmp_path / "pve", major=8 + seed % 2, nodes=("pve1", "pve2"), namespace=namespace, guests=guests
        ) as pve,
    ):
        namespace.add_bridge("vmbr0", f"{NETWORK}.1/24")
        simulator.add_foreign_vms(pve)
        hosts = {"proxmox_hosts": {"hosts": {node: pve.host_vars(node) for node in pve.nodes}}}
        cluster = Cluster(tmp_path, namespace, guests, hosts, NODES, vm_bridge="vmbr0", vm_gateway=f"{NETWORK}.1")
        for name in NODES:
            cluster.host(name)["vm_extra_disks"] = {"x": 1}
        ClusterSequence(cluster, pve, seed).play()
