"""A controller and remote hypervisors on one LAN, each in its own namespace and reached through a real sshd."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from sandbox.cache import CACHE
from sandbox.commands import run, wait_for
from sandbox.hypervisor import Hypervisor
from sandbox.namespace import Namespace

USER, UID = "admin", 61000
SSHD_CONFIG = """\
HostKey /run/ssh_host_key
AuthorizedKeysFile /run/authorized_keys
StrictModes no
PidFile none
Subsystem sftp internal-sftp
"""
SSH_CONFIG = """\
IdentityFile /run/id_ed25519
GlobalKnownHostsFile /run/known_hosts
UpdateHostKeys no
"""


class Lan:
    """`controller` has the address `SUBNET.1`. It logs in to each hypervisor as `admin`, who has sudo."""

    def __init__(self, subnet="192.168.10"):
        self.subnet = subnet
        self._stack = ExitStack()

    def __enter__(self):
        self.controller = self._stack.enter_context(Namespace())
        self.controller.add_bridge("lan", f"{self.subnet}.1/24")
        self.public_key = _new_key(self.controller.path("/run/id_ed25519"))
        _replace(self.controller, "/etc/ssh/ssh_config", SSH_CONFIG)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_hypervisor(self, number, bridge="br0"):
        """A hypervisor at `SUBNET.number`, with `bridge` on the LAN."""
        address = f"{self.subnet}.{number}"
        hypervisor = self._stack.enter_context(Hypervisor(group="libvirt"))
        hypervisor.add_bridge(bridge, f"{address}/24")
        self.controller.plug(hypervisor, "uplink", bridge="lan")
        hypervisor.ip(f"link set uplink master {bridge} up")
        # A remote machine does not see the controller's files.
        for path in ("/tmp", CACHE):
            hypervisor.run("mount", "-t", "tmpfs", "tmpfs", path)
        _add_user(hypervisor)
        self._start_sshd(hypervisor, address)
        return hypervisor

    def trust(self, address, host_key):
        with self.controller.path("/run/known_hosts").open("a") as known_hosts:
            print(address, host_key, file=known_hosts)

    def _start_sshd(self, hypervisor, address):
        self.trust(address, _new_key(hypervisor.path("/run/ssh_host_key")))
        hypervisor.path("/run/authorized_keys").write_text(self.public_key)
        hypervisor.path("/run/sshd_config").write_text(SSHD_CONFIG)
        hypervisor.path("/run/sshd").mkdir()
        hypervisor.popen(shutil.which("sshd"), "-D", "-f", "/run/sshd_config", stdin=subprocess.DEVNULL)
        login = ("ssh", "-oBatchMode=yes", f"{USER}@{address}", "true")
        wait_for(lambda: self.controller.attempt(*login).returncode == 0, f"sshd at {address}", seconds=20)


def _add_user(hypervisor):
    group = run("getent", "group", "libvirt").split(":")[2]
    _replace(
        hypervisor, "/etc/passwd", f"{USER}:*:{UID}:{group}::/run/home:/bin/sh\n" + Path("/etc/passwd").read_text()
    )
    _replace(hypervisor, "/etc/sudoers", f"Defaults !fqdn, secure_path=/usr/sbin:/usr/bin\n{USER} ALL=NOPASSWD: ALL\n")
    hypervisor.run("install", "--directory", f"--owner={UID}", "/run/home")


def _replace(namespace, path, content):
    """Give the namespace its own version of one of this machine's files."""
    own = f"/run/{Path(path).name}"
    namespace.path(own).write_text(content)
    namespace.run("mount", "--bind", own, path)


def _new_key(path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return path.with_suffix(".pub").read_text().strip()
