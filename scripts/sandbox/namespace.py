"""A small machine of its own: network, mount and PID namespaces, with no route out."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from .commands import SandboxError, Word, output_of, run, wait_for

HOME = Path("/var/lib/kiln-sandbox")
INIT = Path(__file__).with_name("init.sh")
TEMPORARY = "tmp-"
_libc = ctypes.CDLL(None, use_errno=True)


class Namespace:
    """Every process started inside ends when the namespace does, and the kernel takes its mounts and links along.

    An unnamed namespace ends with the process that made it, however that dies. A named one lasts until it is closed.
    """

    private_paths: tuple[str, ...] = ("/run",)

    def __init__(self, name: str | None = None) -> None:
        self.name = name or TEMPORARY + secrets.token_hex(4)
        self.folder = HOME / self.name
        self._children: list[subprocess.Popen[Any]] = []

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return _in_use(self.folder)

    @property
    def pid(self) -> int:
        """The namespace's first process, as seen from outside."""
        if not self.running:
            raise SandboxError(f"The sandbox {self.name} is not running.")
        return int((self.folder / "pid").read_text())

    def start(self) -> Self:
        if os.geteuid() != 0:
            raise SandboxError("Network namespaces need root. Run this with sudo.")
        if not self.running:
            self._start_init()
            self._boot()
        return self

    def stop(self) -> None:
        """Pull the plug: end every process, and keep the files."""
        if self.running:
            os.kill(self.pid, signal.SIGKILL)
        # The first process can end only once the others' parents have collected them.
        while self._children:
            child = self._children.pop()
            child.wait()
            if child.stdin:
                with suppress(BrokenPipeError):
                    child.stdin.close()
        wait_for(lambda: not self.running, f"the sandbox {self.name} to stop")

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def path(self, inside: str | Path) -> Path:
        """Where a file of the namespace is, seen from outside."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def popen(self, *command: Word, cwd: Path | None = None, **options: Any) -> subprocess.Popen[Any]:
        """Start a program inside. The handle is the program's own, so signals reach it."""
        # A mount inside may hide the current folder.
        cwd = cwd or (Path.cwd() if self.path(str(Path.cwd())).is_dir() else Path("/"))
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wdns={cwd}"]
        with self._joined("pid"):
            child = subprocess.Popen([*enter, *map(str, command)], **options)
        self._children.append(child)
        return child

    def attempt(
        self, *command: Word, input: str = "", timeout: float = 120, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run a program inside, whatever its status."""
        pipe = subprocess.PIPE
        with self.popen(*command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, **options) as child:
            try:
                stdout, stderr = child.communicate(input, timeout)
            finally:
                child.kill()
        return subprocess.CompletedProcess([str(word) for word in command], child.returncode, stdout, stderr)

    def run(self, *command: Word, **options: Any) -> str:
        """Return the output of a program run inside, or raise with what it printed."""
        return output_of(self.attempt(*command, **options))

    def entered(self) -> AbstractContextManager[None]:
        """Move the calling thread into this network. Sockets and threads made meanwhile stay in it."""
        return self._joined("net")

    def ip(self, *commands: str) -> str:
        """Run commands of ip(8) in this network. They may name another namespace as `netns PID`."""
        with self.entered():
            return run("ip", "-batch", "-", input="\n".join(commands))

    def add_bridge(self, name: str, *addresses: str) -> None:
        self.ip(
            # A bridge with no MAC of its own takes a port's, and changes it as ports come and go.
            f"link add {name} address 02:{secrets.token_bytes(5).hex(':')} up type bridge",
            *(f"address add {address} dev {name}{' nodad' if ':' in address else ''}" for address in addresses),
        )

    def plug(self, other: Namespace, interface: str, *, bridge: str, mac: str | None = None) -> str:
        """Give `other` an interface, still down, that is cabled to a bridge here. Return the bridge port's name."""
        port = f"veth{secrets.token_hex(4)}"
        self.ip(
            f"link add {port} type veth peer name {interface} {f'address {mac}' if mac else ''} netns {other.pid}",
            f"link set {port} master {bridge} up",
        )
        return port

    def _boot(self) -> None:
        """Start what runs inside. A plain namespace runs nothing."""

    def _start_init(self) -> None:
        temporary = self.name.startswith(TEMPORARY)
        with _claimed(self.folder) as lock:
            shutil.rmtree(self.folder / "run", ignore_errors=True)
            for path in ("/staging", *self.private_paths):
                Path(f"{self.folder}{path}").mkdir(parents=True, exist_ok=True)
            holder = subprocess.Popen(
                [
                    *("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "sh", INIT, self.folder),
                    # cat ends, and the namespace with it, when this process's end of the pipe closes.
                    "cat" if temporary else "sleep infinity",
                    *self.private_paths,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[lock],
                start_new_session=True,
                text=True,
            )
        assert holder.stdout
        with holder.stdout:
            answer = holder.stdout.readline().strip()
        if not answer.isdigit():
            holder.kill()
            holder.wait()
            raise SandboxError(f"Could not make a namespace: {answer}")
        (self.folder / "pid").write_text(answer)
        self._children.append(holder)

    @contextmanager
    def _joined(self, kind: str) -> Iterator[None]:
        with open(f"/proc/thread-self/ns/{kind}") as home, open(f"/proc/{self.pid}/ns/{kind}") as target:
            _setns(target.fileno())
            try:
                yield
            finally:
                _setns(home.fileno())


def name_for(purpose: str) -> str:
    """A name for a lasting namespace, which differs from clone to clone."""
    return f"{purpose}-{hashlib.sha256(bytes(INIT.resolve())).hexdigest()[:8]}"


def _setns(descriptor: int) -> None:
    if _libc.setns(descriptor, 0) != 0:
        raise OSError(ctypes.get_errno(), "setns failed")


def _in_use(folder: Path) -> bool:
    """A namespace's first process holds a lock on its folder, so a stale PID is never believed."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


@contextmanager
def _claimed(folder: Path) -> Iterator[int]:
    """Make and lock a namespace's folder, and sweep away those whose makers died without closing them."""
    HOME.mkdir(exist_ok=True)
    with (HOME / "lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        folder.mkdir(exist_ok=True)
        (folder / "owner").write_text(str(os.getpid()))
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for other in HOME.glob(f"{TEMPORARY}*"):
            with suppress(FileNotFoundError):
                if not _in_use(other) and not Path("/proc", (other / "owner").read_text()).exists():
                    shutil.rmtree(other, ignore_errors=True)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
