"""The files with which Kiln, the user and the user's playbooks reach the nodes."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from ...module_utils.serialise import dump_yaml
from ..firstboot.seed import SSH_FIRST_BOOTS
from ..inventory.specs import PREINSTALLED, Connection
from ..model.machine import Machine
from ..model.run import Run
from ..state.folder import KNOWN_HOSTS, OVERLAY, SSH_CONFIG, SSH_KEY, StateFolder

_HEADER = "# Written by Kiln on every run.\n"


def has_ssh(machine: Machine) -> bool:
    return machine.built is not None and machine.built.first_boot in (*SSH_FIRST_BOOTS, PREINSTALLED)


def has_kilns_key(machine: Machine) -> bool:
    """Any other machine that has SSH is reached as the user would reach it."""
    built = machine.built
    return built is not None and built.first_boot in SSH_FIRST_BOOTS and (bool(built.host_key) or not built.adopted)


def connect(run: Run, machine: Machine, connection: Connection, jump: tuple[str, ...] = ()) -> None:
    """Set the way to the machine. `jump` leads to its network, if the connection names no way of its own."""
    machine.connection, machine.jump = connection, connection.jump or jump
    # Such a command leads to one port only, so tunnels go through the node itself.
    if connection.proxy_command and has_kilns_key(machine):
        machine.jump = ("-F", str(run.scratch_dir / SSH_CONFIG), machine.name)
    elif connection.proxy_command and has_ssh(machine):
        machine.jump = (*([f"-p{connection.port}"] if connection.port else []), *user_login(machine))


def user_login(machine: Machine) -> tuple[str, ...]:
    """The arguments with which `ssh` logs in as the user would, the destination last."""
    connection, own = machine.connection, machine.connection.own
    user = (machine.spec and not machine.bare and machine.spec.settings["vm_user"]) or own.user
    arguments = own.arguments
    if machine.jump and not (connection.jump or connection.proxy_command):
        # Only its hypervisor leads to it. ssh takes the first proxy that it is given, but refuses -J beside one.
        kept = (word for before, word in pairwise(["", *arguments]) if "-J" not in (before, word[:2]))
        arguments = (f"-oProxyCommand={proxy_command(machine.jump)}", *kept)
    patience = ("-oConnectTimeout=10", "-oServerAliveInterval=10")
    return (*(("-l", user) if user else ()), *arguments, *patience, own.host or machine.address or machine.name)


def proxy_command(jump: Sequence[str]) -> str:
    """Not ProxyJump, which would log in to the bastion with the node's settings too."""
    return f"ssh -oConnectTimeout=10 -W '[%h]:%p' {shlex.join(jump).replace('%', '%%')}"


def write_access_files(run: Run, *, for_user: bool) -> bool:
    """Write the run's own SSH files and, if asked, the state folder's. Says whether the state folder changes."""
    machines = [m for m in run.machines.values() if m.exists and not m.bare and has_kilns_key(m) == has_ssh(m)]
    logins = [machine for machine in machines if has_ssh(machine)]
    keys = {
        SSH_KEY: run.secrets.client_key.private,
        KNOWN_HOSTS: "".join(f"{m.vm_name} {key}\n" for m in logins for key in host_keys_of(run, m)),
    }
    for name, content in {**keys, SSH_CONFIG: ssh_config(logins, run.scratch_dir)}.items():
        StateFolder(run.scratch_dir).write(name, content)
    if not for_user:
        return False
    files = {OVERLAY: _overlay(run, machines)}
    # These would lose the nodes of a hypervisor that did not answer.
    if logins and not (run.unobserved.keys() & run.inventory.hypervisors.keys() and run.state.read(SSH_CONFIG)):
        files |= {**keys, SSH_CONFIG: ssh_config(logins, run.state.path)}
    written = [run.state.write(name, content, check_mode=run.check_mode) for name, content in files.items()]
    return any(written)


def host_keys_of(run: Run, machine: Machine) -> list[str]:
    if machine.built and machine.built.host_key:
        return [machine.built.host_key]
    return [key.public for key in run.secrets.host_keys(machine.vm_name, machine.epoch)]


def last_known_hypervisors(run: Run) -> dict[str, str]:
    """Only a hint, which keeps a node from being made twice after its `vm_hypervisor` was edited in an outage."""
    return {name: variables.get("kiln_hypervisor", "") for name, variables in _unobserved_hosts(run).items()}


def recall_addresses(run: Run) -> None:
    """For a question to the nodes that comes before their hypervisors have been asked for DHCP's addresses."""
    for name, variables in _last_hosts(run).items():
        if machine := run.machines.get(name):
            machine.address = machine.address or variables.get("kiln_address")


def _unobserved_hosts(run: Run) -> dict[str, dict[str, Any]]:
    hosts = _last_hosts(run) if run.unobserved else {}
    return {name: variables for name, variables in hosts.items() if variables.get("kiln_hypervisor") in run.unobserved}


def _last_hosts(run: Run) -> dict[str, dict[str, Any]]:
    try:
        hosts = yaml.safe_load(run.state.read(OVERLAY) or "")["all"]["hosts"]
        return {name: dict(variables) for name, variables in hosts.items()}
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
        return {}


def hand_over(run: Run, machines: Sequence[Machine]) -> list[dict[str, Any]]:
    """For the plays that follow in this run. They use its own files, which check mode and `status` write too."""
    reachable = (m for m in machines if m.spec and m.running and m.address and has_kilns_key(m))
    return [{"name": machine.name, **_variables(run, machine, run.scratch_dir)} for machine in reachable]


def _overlay(run: Run, machines: Sequence[Machine]) -> str:
    hosts = _unobserved_hosts(run)
    hosts |= {machine.name: _variables(run, machine, run.state.path) for machine in machines if machine.spec}
    return _HEADER + dump_yaml({"all": {"hosts": dict(sorted(hosts.items()))}})


def _variables(run: Run, machine: Machine, folder: Path) -> dict[str, Any]:
    variables: dict[str, Any] = {"kiln_hypervisor": machine.hypervisor, "kiln_address": machine.address}
    connection = machine.connection
    if machine.built and has_ssh(machine):
        variables |= {
            "ansible_connection": "ssh",
            "ansible_host": machine.name,
            "ansible_user": connection.user or machine.built.user,
            "ansible_host_key_checking": True,
            "ansible_ssh_common_args": shlex.join(["-F", str(folder / SSH_CONFIG)]),
            # Ansible shares connections by host name, and another cluster may have a node of this name.
            "ansible_control_path_dir": f"~/.ansible/cp/{run.secrets.id}",
        }
        variables |= {"ansible_port": machine.port or connection.port} if connection.port else {}
        variables |= {"ansible_ssh_extra_args": ""} if connection.arguments else {}
    return variables | ({"kiln_ssh_args": connection.arguments} if connection.arguments else {})


def ssh_config(machines: Sequence[Machine], folder: Path) -> str:
    lines = []
    for machine in machines:
        if machine.address and machine.built:
            connection = machine.connection
            lines += [f"Host {machine.name}", f"  HostName {machine.address}", f"  User {machine.built.user}"]
            lines += [f"  HostKeyAlias {machine.vm_name}", *(f"  {option}" for option in connection.options)]
            lines += [f"  Port {machine.port or connection.port}"] if connection.port else []
            proxy = connection.proxy_command or proxy_command(machine.jump)
            lines += [f"  ProxyCommand {proxy}"] if machine.jump else []
    lines += [
        "Host *",
        f"  IdentityFile {_quoted(folder / SSH_KEY)}",
        "  IdentitiesOnly yes",
        f"  UserKnownHostsFile {_quoted(folder / KNOWN_HOSTS)}",
        "  StrictHostKeyChecking yes",
        "  UpdateHostKeys no",
        "  CheckHostIP no",
        "  ConnectTimeout 10",
        "  ServerAliveInterval 10",
    ]
    return _HEADER + "\n".join(lines) + "\n"


def _quoted(path: Path) -> str:
    return '"{}"'.format(str(path).replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"'))
