"""Waits for nodes to answer over SSH, and keeps their logins, networks and file systems as the inventory has them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ...module_utils.changes import Change
from ...module_utils.errors import KilnError
from ..firstboot.login import KEY_TAG, Login
from ..model.machine import Machine
from ..model.run import Run
from ..output import warn
from .access import has_kilns_key
from .disks import disk_changes, disk_inputs, mount_changes, mount_failures
from .doubts import doubts_of
from .network import STAMP, network_changes, reconfigure
from .scripts import TELL, assignments, parse_told, read_script
from .ssh import Ssh
from .waiting import GaveUp, NotYet, for_each, wait_for

_STILL_BOOTING, _DIFFERS = 75, 76
_STOP_IF_IT_DIFFERS = f"""
preview=$(apply=; converge)
[ -z "${{preview#cloud-init-errors}}" ] || exit {_DIFFERS}
"""
_CHANGES = {
    "keys": Change("SSH keys", "as before", "as in vm_ssh_keys"),
    "password": Change("password", "as before", "as in vm_password_hash"),
}


def reach(
    run: Run, machines: Sequence[Machine], *, wait: bool, apply: bool, before_change: Callable[[], None]
) -> dict[str, list[Change]]:
    """Set each machine's `reached`, and its `error` if it was awaited. Gives the changes within them.

    Those whose address should be looked up again end in the run's `Doubts`. The next call takes only them.
    """
    doubts = doubts_of(run)
    machines = [machine for machine in machines if machine.name in doubts.names or not doubts.names]
    doubted = set()
    ssh = Ssh(run)
    steps = "".join(map(read_script, ("login.sh", "mounts.sh", "disks.sh")))
    script = f"converge\n{TELL}if [ -e {STAMP} ]; then tell network <{STAMP}; fi\n"

    def log_in(machine: Machine) -> str:
        if machine.spec is None or machine.built is None:
            raise KilnError("it is not in the inventory")
        if not has_kilns_key(machine):
            return wait_for("SSH", lambda: ssh.run(machine, "true"), timeout=_patience(machine, wait)).stdout
        inputs = login_inputs(run, machine, wait=wait, apply=apply) | disk_inputs(machine, machine.spec)

        def probe() -> str:
            preamble = f"{assignments(**inputs)}converge() {{\n{steps}}}\n"
            reply = ssh.run(
                machine, preamble + (_STOP_IF_IT_DIFFERS if apply else "") + script, timeout=90, check=False
            )
            if reply.status == _DIFFERS:
                before_change()
                reply = ssh.run(machine, preamble + script, timeout=90, check=False)
            # Early in first boot, sudo may not know the user yet.
            if reply.status == _STILL_BOOTING or (reply.status and reply.stderr.startswith("sudo:")):
                raise NotYet(reply.stderr.strip())
            if reply.status:
                raise KilnError(f"cannot set up the login: {reply.stderr.strip()}")
            if machine.port not in (None, machine.connection.port):
                ssh.find_port(machine)  # First boot has ended, and may have moved sshd.
            return reply.stdout

        if machine.address is None:
            raise KilnError("no DHCP lease, guest agent or ARP entry gave its address; set vm_ip, or install the agent")
        ssh.disconnect(machine)
        limit = _patience(machine, wait)
        try:
            return wait_for(f"SSH at {machine.address}", probe, timeout=doubts.timeout(machine, limit))
        except GaveUp as error:
            if wait and doubts.is_worth_another_look(machine, limit):
                doubted.add(machine.name)
            raise GaveUp(error.stage, limit, error.last) from None

    replies, errors = for_each("first boot and SSH", machines, log_in)
    words = {name: reply.split() for name, reply in replies.items()}
    run.keep(replace(doubts, names=doubted))
    for machine in machines:
        machine.reached = machine.name in words
        machine.error = errors.get(machine.name, "") if wait else ""
        hypervisor = run.inventory.hypervisors.get(machine.hypervisor or "")
        shared = hypervisor and hypervisor.connection.port
        if machine.port not in (None, port := machine.connection.port) and port != shared:
            warn(f"{machine.name}: ansible_port: no sshd answers at {port}, so Kiln uses {machine.port}")
        if machine.fresh and "cloud-init-errors" in words.get(machine.name, ()):
            warn(f"{machine.name}: cloud-init reported errors; run `cloud-init status --long` on it")
    changes = {name: [change for word, change in _CHANGES.items() if word in said] for name, said in words.items()}
    networks = _networks([m for m in machines if m.reached and has_kilns_key(m)], replies)
    if apply and networks:
        before_change()
        left = reconfigure(run, [machine for machine in machines if machine.name in networks])
        networks = {name: listed for name, listed in networks.items() if name not in left}
    for name, listed in changes.items():
        listed += [*mount_changes(words[name]), *disk_changes(name, words[name]), *networks.get(name, ())]
        run.failures += [each for each in mount_failures(name, words[name]) if wait and each not in run.failures]
        run.machines[name].changes += [] if apply else listed
    return {name: listed for name, listed in changes.items() if listed}


def login_inputs(run: Run, machine: Machine, *, wait: bool, apply: bool) -> dict[str, str]:
    """For login.sh."""
    if machine.spec is None or machine.built is None:
        raise KilnError("it is not in the inventory")
    login = Login.of(replace(machine.spec, vm_name=machine.vm_name), run.secrets)
    return {
        "first_boot": "" if machine.built.adopted else machine.built.first_boot,
        "patience": "10" if wait else "0",
        "user": machine.built.user,
        "keys": "\n".join(login.keys),
        "tag": KEY_TAG,
        "hash": login.password_hash or "",
        "apply": "yes" if apply else "",
    }


def _networks(machines: Sequence[Machine], replies: Mapping[str, str]) -> dict[str, list[Change]]:
    changes = {m.name: network_changes(m, parse_told(replies[m.name]).get("network", "")) for m in machines}
    return {name: listed for name, listed in changes.items() if listed}


def _patience(machine: Machine, wait: bool) -> int:
    return machine.spec.boot_timeout if wait and machine.spec else 0
