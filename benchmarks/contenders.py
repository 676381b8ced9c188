"""Each tool's way to the same result: stopped VMs, each with an overlay on a staged base, a seed ISO and an address."""

from __future__ import annotations

import ipaddress
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sandbox.cache import cached
from sandbox.commands import run
from sandbox.hypervisor import Hypervisor
from sandbox.namespace import Namespace

from tests.lab.images import idle_image

from .measure import Measurement, measure, playbook
from .slow_link import ADDRESS, LOGIN

PEERS = ("kcli==99.0.202610251748", "ansible==12.3.0", "lxml==6.2.1")
HERE = Path(__file__).parent
POOL = "/var/lib/libvirt/images/peers"
BASE = "base.qcow2"
NETWORK = ipaddress.ip_network("10.20.0.0/20")

Vms = Mapping[str, str]


def addresses(count: int) -> Vms:
    return {f"vm-{number}": str(NETWORK[10 + number]) for number in range(1, count + 1)}


@dataclass
class Contender:
    """`prepare` stages the base and is not timed. `converge` is timed twice."""

    hypervisor: Hypervisor
    folder: Path
    controller: Namespace  # Where the tool runs.

    def prepare(self) -> None:
        self.hypervisor.run("mkdir", "-p", POOL)
        self.hypervisor.run("qemu-img", "create", "-f", "qcow2", f"{POOL}/{BASE}", "1G")
        self.hypervisor.virsh("pool-create-as", "peers", "dir", "--target", POOL)
        self.hypervisor.virsh("net-create", HERE / "peers/network.xml")

    def converge(self, vms: Vms) -> Measurement:
        raise NotImplementedError

    def clean_up(self) -> None:
        names = self.hypervisor.virsh("list", "--all", "--name").split()
        self.hypervisor.virsh("; ".join([*(f"undefine {name}" for name in names), "pool-destroy peers"]))
        self.hypervisor.virsh("net-destroy", "peers")
        self.hypervisor.run("rm", "-r", POOL)


class BareCalls(Contender):
    def converge(self, vms: Vms) -> Measurement:
        return measure(self.hypervisor, sys.executable, HERE / "peers/bare_calls.py", json.dumps(vms), cwd=self.folder)


class Kcli(Contender):
    def converge(self, vms: Vms) -> Measurement:
        vm = {"image": BASE, "pool": "peers", "start": False, "numcpus": 1, "memory": 512, "disks": [10]}
        nic = {"name": "peers", "mask": str(NETWORK.netmask), "gateway": str(NETWORK[1])}
        plan = {name: {**vm, "nets": [{**nic, "ip": address}]} for name, address in vms.items()}
        (self.folder / "plan.yml").write_text(json.dumps(plan))
        if not (self.folder / ".kcli/id_ed25519").exists():
            (self.folder / ".kcli").mkdir(exist_ok=True)
            run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", self.folder / ".kcli/id_ed25519")
        command = (sys.executable, _peers() / "bin/kcli", "create", "plan", "--inputfile=plan.yml", "benchmark")
        return measure(self.controller, *command, cwd=self.folder, env=_peers_environment(self.folder))


class KcliOverSsh(Kcli):
    def converge(self, vms: Vms) -> Measurement:
        config = {"default": {"client": "far"}, "far": {"host": ADDRESS, "url": f"qemu+ssh://{LOGIN}/system"}}
        (self.folder / ".kcli").mkdir(exist_ok=True)
        (self.folder / ".kcli/config.yml").write_text(json.dumps(config))
        return super().converge(vms)


class CommunityLibvirt(Contender):
    def converge(self, vms: Vms) -> Measurement:
        hosts = {name: {"address": address} for name, address in vms.items()}
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        return playbook(
            self.hypervisor,
            HERE / "peers/community_libvirt.yml",
            {"all": {"hosts": hosts, "vars": local}},
            "--forks=10",
            cwd=self.folder,
            env=_peers_environment(self.folder),
        )


class Kiln(Contender):
    """All of site.yml. One more VM, made beforehand, has staged the base and made the pool and network."""

    hypervisor_variables: ClassVar[dict[str, str]] = {"ansible_connection": "local"}

    first_state = "stopped"

    def prepare(self) -> None:
        self.converge({})

    def converge(self, vms: Vms) -> Measurement:
        return self._run("site", vms)

    def clean_up(self) -> None:
        self._run("destroy", {}, "-econfirm=benchmark")

    def _run(self, name: str, vms: Vms, *options: str) -> Measurement:
        # Ansible would otherwise see that it is root already, and leave sudo out.
        env = {"ANSIBLE_BECOME_ALLOW_SAME_USER": "1", "ANSIBLE_SSH_CONTROL_PATH_DIR": "/run/ansible-ssh"}
        inventory = self._inventory(vms)
        return playbook(self.controller, f"kiln.cluster.{name}", inventory, *options, cwd=self.folder, env=env)

    def _inventory(self, vms: Vms) -> object:
        variables = {
            "cluster_name": "benchmark",
            "cluster_distribution": "none",
            "libvirt_networks": {"benchmark": {"cidr": str(NETWORK)}},
            "vm_network": "benchmark",
            "vm_image": {"url": idle_image()},
            "vm_state": "stopped",
            "vm_cpus": 1,
            "vm_memory": "512M",
            "vm_disk": "10G",
            "vm_boot_timeout": 0,
        }
        first = {"vm_ip": str(NETWORK[10]), "vm_state": self.first_state}
        return {
            "all": {"vars": variables},
            "libvirt_hosts": {"hosts": {"local": self.hypervisor_variables}},
            "vms": {"hosts": {"first": first, **{name: {"vm_ip": ip} for name, ip in vms.items()}}},
        }


class KilnThroughSudo(Kiln):
    """Another name for the same Python keeps it from calling in-process."""

    hypervisor_variables: ClassVar[dict[str, str]] = {
        "ansible_connection": "local",
        "ansible_python_interpreter": f"{sys.prefix}/bin/../bin/python",
    }


class KilnOnABusyNetwork(KilnThroughSudo):
    first_state = "running"


class KilnOverSsh(Kiln):
    hypervisor_variables: ClassVar[dict[str, str]] = {"ansible_host": ADDRESS, "ansible_user": LOGIN.partition("@")[0]}


def _peers() -> Path:
    """The peers, installed apart from .venv, whose Python, ansible-core and libvirt-python they share with Kiln."""

    def install(folder: Path) -> None:
        pip = (sys.executable, "-m", "pip", "install", "--upgrade", "--target", folder)
        run(*pip, "--no-deps", *PEERS, "argcomplete", "prettytable", "wcwidth")

    return cached("peers", (PEERS, sys.version_info[:2]), install)


def _peers_environment(home: Path) -> dict[str, str]:
    return {"PYTHONPATH": str(_peers()), "HOME": str(home)}
