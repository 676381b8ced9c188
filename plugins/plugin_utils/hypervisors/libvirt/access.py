"""How Kiln gets to a hypervisor's libvirt: as whom, and for a move from the controller itself."""

from __future__ import annotations

import grp
import os
import shlex
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from ....module_utils.errors import KilnError
from ....module_utils.libvirt.connection import connect, is_remote, libvirt_errors
from ...inventory.specs import HypervisorSpec
from ...model.sudo import as_root

_CHUNK = 1 << 20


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
    uri, as_other = hypervisor.settings["libvirt_uri"], needs_root(hypervisor)
    way = {"name": hypervisor.name, "uri": uri}
    if is_remote(uri) or (hypervisor.local and not (as_other and os.geteuid())):
        return way
    password = hypervisor.connection.own.sudo_password if as_other else ""
    helper = shlex.join(["virt-ssh-helper", uri])
    shell = (
        ["sh", "-c"]
        if hypervisor.local
        else ["ssh", "-T", "-oBatchMode=yes", "-oServerAliveInterval=10", *hypervisor.ssh]
    )
    command = [*shell, as_root(helper, by_password=bool(password)) if as_other else helper]
    return way | {"command": command, "password": password}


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
