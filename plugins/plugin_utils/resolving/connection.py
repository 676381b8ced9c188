"""Reads the SSH settings that Ansible has for a host. OpenSSH itself says what their arguments mean."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils.errors import KilnError
from ..inventory import values
from ..inventory.specs import Connection, UserLogin
from .reader import HostReader

SUDO_PASSWORDS = ("ansible_sudo_pass", "ansible_become_pass", "ansible_become_password")
# Who Kiln logs in as, whom it trusts and how it shares connections are not the inventory's to change.
_KILNS_OWN = re.compile(
    "host|hostname|hostkeyalias|user|.*knownhosts.*|stricthostkeychecking|checkhostip|updatehostkeys|verifyhostkeydns"
    "|control.*|batchmode|identitiesonly|requesttty|remotecommand|sessiontype|stdinnull"
)
_PLAIN_FORWARD = re.compile(r"(?:exec +)?(?:\S*/)?ssh +(.*?)-W *(?P<q>['\"]?)\[?%h]?:%p(?P=q)(.*)")


def written_connection(reader: HostReader) -> Connection:
    port = reader.raw("ansible_ssh_port", "ansible_port")
    names = ("kiln_ssh_args",) if _is_handed_over(reader) else ("ansible_ssh_common_args", "ansible_ssh_extra_args")
    arguments = " ".join(str(reader.raw(name) or "") for name in names).strip()
    try:
        port = port and values.integer(1, 65535)(port, values.Origin("ansible_port"))
    except KilnError as error:
        port = None
        reader.reject("ansible_port", str(error))
    try:
        shlex.split(arguments)
    except ValueError:
        arguments = ""
        reader.reject("ansible_ssh_common_args", "has a quote that does not end; close it")
    return Connection(arguments, port or None, reader.raw("ansible_ssh_user", "ansible_user"))


def login_arguments(reader: HostReader, connection: Connection) -> tuple[str, ...]:
    """Those with which `ssh` logs in to a hypervisor, the destination last."""
    key = reader.raw("ansible_ssh_private_key_file", "ansible_private_key_file")
    flags = {"-l": connection.user, "-p": connection.port, "-i": key and Path(key).expanduser().absolute()}
    named = (word for flag, value in flags.items() if value for word in (flag, str(value)))
    destination = str(reader.raw("ansible_ssh_host", "ansible_host") or reader.name)
    return (*named, *shlex.split(connection.arguments), destination)


def _is_handed_over(reader: HostReader) -> bool:
    """Then Ansible's settings for the node are Kiln's, and the user's arguments are kept beside them."""
    return reader.raw("kiln_hypervisor") is not None


def _user_login(reader: HostReader, words: list[str], unset: Mapping[str, Any]) -> UserLogin:
    def setting(*names: str) -> Any:
        given = reader.raw(*names)
        return unset.get(names[-1]) if given is None else given

    key = setting("ansible_ssh_private_key_file", "ansible_private_key_file")
    checking = setting("ansible_ssh_host_key_checking", "ansible_host_key_checking")
    arguments = [*(["-i", str(Path(key).expanduser().absolute())] if key else []), *words]
    if checking is not None and not boolean(checking, strict=False):
        arguments.append("-oStrictHostKeyChecking=no")
    return UserLogin(
        host=None if _is_handed_over(reader) else reader.raw("ansible_ssh_host", "ansible_host"),
        user=setting("ansible_ssh_user", "ansible_user"),
        arguments=tuple(arguments),
        sudo_password=str(setting(*SUDO_PASSWORDS) or ""),
    )


def hypervisor_connection(reader: HostReader, unset: Mapping[str, Any]) -> Connection:
    connection = written_connection(reader)
    return replace(connection, own=_user_login(reader, shlex.split(connection.arguments), unset))


def node_connection(reader: HostReader, address: str | None, unset: Mapping[str, Any]) -> Connection:
    """`unset` has what Ansible's command line and config say, by the variable that would override it."""
    connection = written_connection(reader)
    words = shlex.split(connection.arguments)
    connection = replace(connection, own=_user_login(reader, words, unset))
    if not words:
        return connection
    config = [word for flag, file in pairwise(words) if flag == "-F" for word in (flag, file)]
    # Only a config file can tell one host from another.
    host = str(reader.raw("ansible_ssh_host", "ansible_host") or address or reader.name) if config else "node"
    try:
        lines = [line for line in _expanded(host, *words) if line not in _expanded("node")]
    except KilnError as error:
        reader.reject("ansible_ssh_common_args", str(error))
        return connection
    settings = dict(line.partition(" ")[::2] for line in lines)
    *hops, bastion = settings.get("proxyjump", "").split(",")
    jump = (*config, *(("-J", ",".join(hops)) if hops else ()), f"ssh://{bastion}") if bastion else ()
    command = settings.get("proxycommand", "")
    if (plain := _PLAIN_FORWARD.fullmatch(command)) and not re.search(r"[%$`|;&<>]", plain[1] + plain[3]):
        jump, command = tuple(shlex.split(f"{plain[1]} {plain[3]}")), ""
    rest = (line for line in lines if line.split()[0] not in ("port", "proxyjump", "proxycommand"))
    options = tuple(line for line in rest if not _KILNS_OWN.fullmatch(line.split()[0]))
    port = connection.port or int(settings.get("port", 0)) or None
    return replace(connection, port=port, jump=jump, proxy_command=command, options=options)


@cache
def _expanded(host: str, *words: str) -> list[str]:
    """The settings with which ssh would connect, as the lines of a config file. It connects to nothing."""
    try:
        done = subprocess.run(["ssh", "-G", "-T", "-F", os.devnull, *words, host], capture_output=True, text=True)
    except FileNotFoundError:
        raise KilnError("the controller has no ssh program to read them; install OpenSSH's client") from None
    if done.returncode:
        raise KilnError(f"ssh refuses them ({done.stderr.strip().splitlines()[0]}); correct them")
    return done.stdout.splitlines()
