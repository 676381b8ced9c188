"""A libvirtd of its own, in a namespace of its own."""

from __future__ import annotations

import socket
import subprocess
from pathlib import Path
from uuid import uuid4

from .commands import SandboxError, Word, wait_for
from .namespace import Namespace

QEMU_CONF = """\
security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
"""
LIBVIRTD_CONF = """\
auth_unix_ro = "none"
auth_unix_rw = "none"
unix_sock_group = "{group}"
unix_sock_rw_perms = "0770"
host_uuid = "{uuid}"
"""


class Hypervisor(Namespace):
    """Inside, it is `qemu:///system` with libvirt's usual paths. From outside, it answers at `uri`."""

    private_paths = ("/run", "/etc/libvirt", "/var/lib/libvirt", "/var/log/libvirt", "/var/cache/libvirt")

    def __init__(self, name: str | None = None, *, group: str = "root") -> None:
        super().__init__(name)
        self._group = group
        self._socket = self.folder / "run/libvirt/libvirt-sock"
        self._log = self.folder / "libvirtd.log"
        self.uri = f"qemu+unix:///system?socket={self._socket}"

    def virsh(self, *arguments: Word) -> str:
        return self.run("virsh", "--quiet", "--connect=qemu:///system", *arguments).strip()

    def start_daemon(self) -> None:
        with self._log.open("a") as log:
            self._daemon = self.popen(
                "libvirtd",
                cwd=Path("/"),
                env={"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_for(self._answers, "libvirtd")

    def kill_daemon(self) -> None:
        """Cut every connection. Guests keep running, and `start_daemon` finds them again."""
        self._daemon.kill()
        self._daemon.wait()

    def _boot(self) -> None:
        (self.folder / "etc/libvirt/qemu.conf").write_text(QEMU_CONF)
        (self.folder / "etc/libvirt/libvirtd.conf").write_text(LIBVIRTD_CONF.format(group=self._group, uuid=uuid4()))
        (self.folder / "var/lib/libvirt/images").mkdir(mode=0o711, exist_ok=True)
        (self.folder / "var/log/libvirt/qemu").mkdir(exist_ok=True)
        self.start_daemon()

    def _answers(self) -> bool:
        if self._daemon.poll() is not None:
            raise SandboxError(f"libvirtd did not start:\n{self._log.read_text()[-2000:]}")
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket)) == 0
