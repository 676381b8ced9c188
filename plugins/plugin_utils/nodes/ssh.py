"""Runs POSIX shell on nodes from the controller, so that nodes need no Python and `forks` sets no limit."""

from __future__ import annotations

import hashlib
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ...module_utils.errors import KilnError
from ..model.machine import Machine
from ..model.run import Run
from ..model.sudo import as_root
from ..output import trace
from ..state.folder import SSH_CONFIG
from .access import has_kilns_key, has_ssh, user_login
from .waiting import NotYet, wait_for

_SSH_FAILED = 255
_USUAL_PORT = 22
# It needs no shell on the bastion, and ends when its input closes, so that it cannot outlive a run that is killed.
_TUNNEL = 'exec 3<&0; { cat <&3; kill $$; } >/dev/null 2>&1 & exec ssh -N "$@"'
# The braces make the shell read the whole script first, so that no command in it can swallow the rest.
_WHOLE_SCRIPT = "{{\n{}\n}} </dev/null\n"


class Unreachable(NotYet):
    """The node did not answer, or the connection broke."""


@dataclass(frozen=True)
class Reply:
    status: int
    stdout: str
    stderr: str


class Ssh:
    """One connection per node is kept open for the run. Everything runs as root, under `sh -eu`."""

    def __init__(self, run: Run, folder: Path | None = None) -> None:
        # The run's own copy of the config: check mode may not write to the state folder.
        self._sockets = folder or run.scratch_dir
        self._config = self._sockets / SSH_CONFIG

    def run(self, machine: Machine, script: str, *, timeout: float = 60, check: bool = True) -> Reply:
        """The script travels on standard input, so it may hold secrets."""
        with tempfile.TemporaryFile(dir=self._sockets) as stdin:
            stdin.write(_WHOLE_SCRIPT.format(script).encode())
            stdin.seek(0)
            return self._call(machine, "sh -eus", stdin, None, timeout, check)

    def send(self, machine: Machine, file: Path, script: str, *, timeout: float = 600) -> Reply:
        """Run a script, which must hold no secret, with `file` as its standard input."""
        with file.open("rb") as stdin:
            return self._call(machine, shlex.join(["sh", "-euc", script]), stdin, None, timeout, True)

    def receive(self, machine: Machine, script: str, into: IO[bytes], *, timeout: float = 600) -> None:
        """Run a script, which must hold no secret, with `into` as its standard output."""
        self._call(machine, shlex.join(["sh", "-euc", script]), None, into, timeout, True)

    def disconnect(self, machine: Machine) -> None:
        """Drop the kept connection, which a restart of the VM leaves dead."""
        if (self._sockets / _socket_name(machine)).exists():
            command = self._ssh(machine, "-O", "exit")
            subprocess.run(command, cwd=self._sockets, capture_output=True, check=False)

    def find_port(self, machine: Machine) -> None:
        """`ansible_port` if sshd answers there. It may be the hypervisors' alone, or await first boot."""
        errors = []
        for port in (machine.connection.port, _USUAL_PORT):
            machine.port = port
            try:
                self._call(machine, "true", None, None, 60, False)
                return
            except Unreachable as error:
                errors.append(error)
        raise errors[0]

    def _ssh(self, machine: Machine, *options: str) -> list[str]:
        # The socket's path is relative because the whole of it may not exceed about 100 bytes.
        sharing = [
            "-oControlMaster=auto",
            f"-oControlPath=./{_socket_name(machine)}",
            "-oControlPersist=30",
            "-oBatchMode=yes",
            *([f"-p{machine.port}"] if machine.port else []),
        ]
        login = user_login(machine) if _as_user(machine) else ("-F", str(self._config), machine.name)
        return ["ssh", *sharing, *options, *login]

    def _call(
        self,
        machine: Machine,
        command: str,
        stdin: IO[bytes] | None,
        into: IO[bytes] | None,
        timeout: float,
        check: bool,
    ) -> Reply:
        if machine.address is None:
            raise Unreachable("its address is not known")
        if machine.connection.port not in (None, _USUAL_PORT) and machine.port is None:
            self.find_port(machine)
        password = _sudo_password(machine)
        command_line = [*self._ssh(machine), as_root(command, by_password=bool(password))]
        trace(machine.name, command_line)
        # Files, not pipes: the kept connection inherits them, and a pipe would stay open for as long as it lives.
        with (
            tempfile.TemporaryFile(dir=self._sockets) as stdout,
            tempfile.TemporaryFile(dir=self._sockets) as stderr,
            self._after_line(password, stdin) if password else nullcontext(stdin) as source,
        ):
            try:
                status = subprocess.run(
                    command_line,
                    stdin=source or subprocess.DEVNULL,
                    stdout=into or stdout,
                    stderr=stderr,
                    cwd=self._sockets,
                    timeout=timeout,
                    check=False,
                ).returncode
            except subprocess.TimeoutExpired:
                machine.port = None
                raise Unreachable(f"no answer from {machine.address} within {timeout:.0f} s") from None
            except FileNotFoundError:
                raise KilnError("the controller has no ssh program; install OpenSSH's client") from None
            reply = Reply(status, _content(stdout), _content(stderr))
        if status == _SSH_FAILED:
            machine.port = None
            why = _last_line(reply.stderr) or f"the connection to {machine.address} broke"
            raise Unreachable(why + _advice(machine, why))
        if status and check:
            why = reply.stderr.strip() or f"a command ended with status {status}"
            raise KilnError(why + _advice(machine, why))
        return reply

    @contextmanager
    def _after_line(self, line: str, rest: IO[bytes] | None) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile(dir=self._sockets) as joined:
            joined.write(f"{line}\n".encode())
            if rest:
                shutil.copyfileobj(rest, joined)
            joined.seek(0)
            yield joined


def _as_user(machine: Machine) -> bool:
    return has_ssh(machine) and not has_kilns_key(machine)


def _sudo_password(machine: Machine) -> str:
    """A guest that Kiln built needs none, so it is told none."""
    return machine.connection.own.sudo_password if machine.bare or (machine.built and machine.built.adopted) else ""


def _advice(machine: Machine, error: str) -> str:
    user = "ansible_user" if machine.bare else "vm_user"
    advice = {
        "Host key verification failed": "log in once with ssh, so that your known_hosts has its key",
        "Permission denied (": f"check {user} and ansible_ssh_private_key_file, or your agent",
        "sudo:": "give sudo's password with -K or ansible_become_password",
    }
    return next((f" ({advice[sign]})" for sign in advice if sign in error and _as_user(machine)), "")


@contextmanager
def tunnel(jump: tuple[str, ...], address: str, port: int) -> Iterator[tuple[str, int]]:
    """The host and port at which the controller reaches `address`, through a machine's `jump` if it has one."""
    if not jump:
        yield address, port
        return
    with forward(jump, lambda local: f"-L{local}:[{address}]:{port}") as local:
        yield "127.0.0.1", local


@contextmanager
def forward(jump: tuple[str, ...], option: Callable[[int], str]) -> Iterator[int]:
    """A free local port that ssh forwards through `jump`. `option` gives the -L or -D option for it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        local = probe.getsockname()[1]
    options = ["-oBatchMode=yes", "-oExitOnForwardFailure=yes", "-oControlPath=none", option(local)]
    trace(jump[-1], ["ssh", "-N", *options, *jump])
    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(
            ["sh", "-c", _TUNNEL, "ssh", *options, *jump], stdin=subprocess.PIPE, stdout=stderr, stderr=stderr
        ) as process,
    ):

        def listening() -> None:
            if process.poll() is not None:
                raise KilnError(f"cannot open a tunnel through {jump[-1]}: {_last_line(_content(stderr))}")
            try:
                socket.create_connection(("127.0.0.1", local), timeout=1).close()
            except OSError as error:
                raise NotYet(str(error)) from None

        try:
            wait_for(f"a tunnel through {jump[-1]}", listening, timeout=30, interval=0.05)
            yield local
        finally:
            process.terminate()


def _socket_name(machine: Machine) -> str:
    return hashlib.sha256(f"{machine.name} {machine.address} {machine.port} {_as_user(machine)}".encode()).hexdigest()[
        :16
    ]


def _content(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()
