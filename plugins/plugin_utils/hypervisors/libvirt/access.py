"""How Kiln gets to a hypervisor's libvirt: as whom, and for a move or a claim from the controller itself."""

from __future__ import annotations

import grp
import os
import shlex
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from ....module_utils.errors import KilnError
from ....module_utils.libvirt.connection import connect, is_remote, libvirt_errors
from ...inventory.specs import HypervisorSpec
from ...model.sudo import as_root
from ...output import trace

_CHUNK = 1 << 20
_SCRIPT_TIMEOUT = 60
_SSH_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=10")


def manages(hypervisor: HypervisorSpec) -> bool:
    uri = hypervisor.settings["libvirt_uri"]
    return bool(hypervisor.settings["libvirt_manage_host"]) and not is_remote(uri) and urlsplit(uri).path == "/system"


def needs_root(hypervisor: HypervisorSpec) -> bool:
    """Members of the group libvirt may do all that the modules do, which spares them sudo."""
    with suppress(KeyError):
        if hypervisor.local and grp.getgrnam("libvirt").gr_gid in os.getgroups():
            return False
    return manages(hypervisor)


def way_to(hypervisor: HypervisorSpec) -> dict[str, Any]:
    """For `connected`. A URI of libvirt's own would know neither Ansible's SSH settings nor sudo."""
    uri = hypervisor.settings["libvirt_uri"]
    way = {"name": hypervisor.name, "uri": uri}
    if _is_direct(hypervisor):
        return way
    command, password = _command_on(hypervisor, ["virt-ssh-helper", uri])
    return way | {"command": command, "password": password}


def run_script(hypervisor: HypervisorSpec, python: str, script: Path, argument: str) -> str:
    """Run a Python script where the modules run, as their user. Gives its output."""
    words = [python, "-", argument]
    command, password = (words, "") if _is_direct(hypervisor) else _command_on(hypervisor, words)
    trace(hypervisor.name, command)
    # Files, not pipes, which a shared SSH connection would keep open.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        source = (f"{password}\n" if password else "") + script.read_text()
        try:
            done = subprocess.run(
                command, input=source, stdout=output, stderr=errors, text=True, timeout=_SCRIPT_TIMEOUT, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise KilnError(str(error)) from None
        output.seek(0)
        errors.seek(0)
        if done.returncode:
            raise KilnError(errors.read().strip().rpartition("\n")[2] or f"it ended with status {done.returncode}")
        return output.read()


def _is_direct(hypervisor: HypervisorSpec) -> bool:
    needs_sudo = needs_root(hypervisor) and os.geteuid() != 0
    return is_remote(hypervisor.settings["libvirt_uri"]) or (hypervisor.local and not needs_sudo)


def _command_on(hypervisor: HypervisorSpec, words: Sequence[str]) -> tuple[list[str], str]:
    """And sudo's password, which is to be the first line of its input."""
    connection, command, password = hypervisor.connection, shlex.join(words), ""
    if needs_root(hypervisor):
        password = connection.own.sudo_password
        command = as_root(command, by_password=bool(password))
    if hypervisor.local:
        return ["sh", "-c", command], password
    flags = {"-l": connection.own.user, "-p": connection.port}
    login = (word for flag, value in flags.items() if value for word in (flag, str(value)))
    return ["ssh", *_SSH_OPTIONS, *login, *connection.own.arguments, hypervisor.ssh[-1], command], password


@contextmanager
def connected(way: Mapping[str, Any]) -> Iterator[Any]:
    with ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile("w+"))
        uri = stack.enter_context(_socket_to(way, errors.fileno())) if way.get("command") else way["uri"]
        try:
            connection = connect(uri)
        except KilnError as error:
            errors.seek(0)
            why = errors.read().strip() or error
            raise KilnError(f"a move talks to {way['name']}'s libvirt from the controller, and cannot: {why}") from None
        try:
            yield connection
        finally:
            with suppress(*libvirt_errors()):
                connection.close()


@contextmanager
def _socket_to(way: Mapping[str, Any], errors: int) -> Iterator[str]:
    """The URI of a private socket, whose one client talks to the way's command."""

    def serve() -> None:
        with suppress(OSError), listener.accept()[0] as client:
            helper = subprocess.Popen(way["command"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
            threading.Thread(target=_pass_on, args=(client, helper.stdin, way["password"]), daemon=True).start()
            while helper.stdout and (chunk := os.read(helper.stdout.fileno(), _CHUNK)):
                client.sendall(chunk)
            helper.wait()
            client.shutdown(socket.SHUT_RDWR)

    with tempfile.TemporaryDirectory(prefix="kiln-") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path := Path(folder, "libvirt")))
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        yield f"qemu+unix://{urlsplit(way['uri']).path}?socket={path}"


def _pass_on(client: socket.socket, helper: IO[bytes], password: str) -> None:
    with suppress(OSError), helper:
        helper.write(f"{password}\n".encode() if password else b"")
        while chunk := client.recv(_CHUNK):
            helper.write(chunk)
            helper.flush()
