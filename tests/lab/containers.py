"""A stand-in guest at native speed: Debian in a container, with real systemd, sshd, cloud-init and Ignition."""

import os
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from sandbox.commands import output_of, run, wait_for
from sandbox.guest_tree import guest_tree
from sandbox.namespace import Namespace

from tests.lab.guests import plug_in

BOOT_SCRIPT = Path(__file__).with_name("container.sh")
SEED = "var/lib/cloud/seed/nocloud"
# A veth has no permanent address for a network unit to match.
BY_ADDRESS = "sed -i s/^PermanentMACAddress=/MACAddress=/ /run/systemd/network/* /etc/systemd/network/*"
MATCH_VETH = f"[Service]\nExecStartPre=-+/bin/sh -c '{BY_ADDRESS}'\n"
NETWORKCTL = f'#!/bin/sh\n{BY_ADDRESS} 2>/dev/null\nexec /usr/bin/networkctl "$@"\n'
# The usual wait includes 12 s for router advertisements.
WAIT_FOR_ADDRESS = """\
[Service]
ExecStart=
ExecStart=-timeout 20 sh -c 'until ip address show scope global | grep -q inet; do sleep 0.2; done'
"""
PYTHON_SCRIPTS = ("usr/bin/cloud-init", "usr/bin/cloud-id", "usr/share/netplan/netplan.script")
HIDDEN_PYTHON = "usr/libexec/cloud-init-interpreter"


class Container:
    """A guest factory: `Guests(Container)`, or `Guests(partial(Container, binds={path_here: path_there}))`.

    `python=False` and `read_only_usr=True` make it as bare as Flatcar. They are the default for an Ignition config.
    """

    def __init__(self, machine, *, binds=None, python=None, read_only_usr=None):
        ignited = "ignition" in machine.files
        self.namespace = Namespace()
        self._tree = guest_tree()
        self._disk = self.namespace.folder / "disk"
        self._cgroup = _cgroups() / self.namespace.name
        self._python = not ignited if python is None else python
        self._options = [f"--bind-ro={source}:{target}" for source, target in (binds or {}).items()]
        if ignited if read_only_usr is None else read_only_usr:
            self._options.insert(0, "--bind-ro=+/usr:/usr")

    def boot(self, machine):
        self.namespace.start()
        self._unplug = plug_in(machine, self.namespace)
        if not self._disk.exists():
            self._prepare_disk()
        self._insert(machine.files)
        self._cgroup.mkdir(parents=True)
        with (self.namespace.folder / "nspawn.log").open("a") as log:
            self.namespace.popen(
                *("sh", BOOT_SCRIPT, self._tree, self.namespace.folder, self._cgroup, *self._options),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def halt(self):
        self._unplug()
        self.namespace.stop()
        _remove_cgroup(self._cgroup)

    def wipe(self):
        self.namespace.close()

    def freeze(self):
        """Stop every process where it is, as in a hung VM. The kernel still accepts connections."""
        (self._cgroup / "cgroup.freeze").write_text("1")

    def thaw(self):
        (self._cgroup / "cgroup.freeze").write_text("0")

    def attempt(self, command, *, input="", timeout=120):
        """Run a shell command in the node as root, whatever its status."""
        enter = ["nsenter", f"--target={self._init()}", "--mount", "--uts", "--ipc", "--net", "--pid", "--root", "--wd"]
        return subprocess.run(
            [*enter, "sh", "-c", command],
            env={"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/opt/bin"},
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def run(self, command, **options):
        return output_of(self.attempt(command, **options)).strip()

    def path(self, inside):
        """Where a file of the running node is, seen from the test."""
        return Path(f"/proc/{self._init()}/root{inside}")

    def wait_until_booted(self):
        booted = ("running\n", "degraded\n")
        wait_for(lambda: self.attempt("systemctl is-system-running --wait").stdout in booted, "the node to boot")
        return self

    def _init(self):
        scope = self._cgroup / "payload/init.scope/cgroup.procs"
        return wait_for(lambda: scope.exists() and min(map(int, scope.read_text().split()), default=0), "systemd")

    def _prepare_disk(self):
        self._write("etc/fstab", b"")
        self._write("etc/systemd/system/systemd-networkd.service.d/veth.conf", MATCH_VETH.encode())
        self._write("etc/systemd/system/systemd-networkd-wait-online.service.d/zz.conf", WAIT_FOR_ADDRESS.encode())
        self._write("usr/local/bin/networkctl", NETWORKCTL.encode(), mode=0o755)
        if not self._python:
            self._hide_python()

    def _hide_python(self):
        self._write(HIDDEN_PYTHON, (self._tree / "usr/bin/python3").read_bytes(), mode=0o755)
        for script in PYTHON_SCRIPTS:
            body = (self._tree / script).read_bytes().partition(b"\n")[2]
            self._write(script, f"#!/{HIDDEN_PYTHON}\n".encode() + body, mode=0o755)
        for program in self._tree.glob("usr/bin/python*"):
            # To overlayfs, this device is a deleted file.
            os.mknod(self._disk / "usr/bin" / program.name, stat.S_IFCHR, 0)

    def _insert(self, files):
        shutil.rmtree(self._disk / SEED, ignore_errors=True)
        for name, content in files.items():
            self._write("config.ign" if name == "ignition" else f"{SEED}/{name}", content, mode=0o600)

    def _write(self, name, content, mode=0o644):
        path = self._disk / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode)


def _cgroups():
    """The parent of the nodes' cgroups, cleared of those that a killed test left."""
    parent = Path(run("findmnt", "--types=cgroup2", "--output=TARGET", "--noheadings").split()[0], "kiln-lab")
    for cgroup in parent.glob("tmp-*"):
        if not Namespace(cgroup.name).folder.exists():
            with suppress(OSError):
                _remove_cgroup(cgroup)
    return parent


def _remove_cgroup(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)
