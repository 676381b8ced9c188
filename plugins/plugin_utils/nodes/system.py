"""A guest's operating system: its updates, whether it needs a reboot, and the reboot of a machine that is no VM."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..model.machine import Machine
from ..model.run import Run
from .scripts import TELL, assignments, parse_told, read_script
from .ssh import Ssh, Unreachable
from .waiting import NotYet, for_each, wait_for

_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@dataclass(frozen=True)
class System:
    manager: str = ""  # apt, dnf or flatcar; empty for a system that Kiln cannot update.
    updates: tuple[str, ...] = ()
    reboot: str = ""  # Why it needs one.


def ask_systems(run: Run, machines: Sequence[Machine], action: str) -> tuple[dict[str, System], dict[str, str]]:
    """`action` is one of those of system.sh. Gives the answers and the errors."""
    ssh, script = Ssh(run), read_script("system.sh")
    timeout = 60 if action == "look" else run.cluster.settings["cluster_update_timeout"]

    def ask(machine: Machine) -> System:
        told = parse_told(ssh.run(machine, TELL + assignments(action=action) + script, timeout=timeout).stdout)
        return System(told["manager"], tuple(told.get("updates", "").split()), told["reboot"].strip())

    return for_each("the system's updates", machines, ask)


def reboot(run: Run, machine: Machine) -> None:
    ssh = Ssh(run)
    before = ssh.run(machine, _BOOT_ID).stdout
    with suppress(Unreachable):
        ssh.run(machine, "systemctl reboot")

    def is_back() -> None:
        ssh.disconnect(machine)
        if ssh.run(machine, _BOOT_ID).stdout == before:
            raise NotYet("it has not gone down yet")

    wait_for("its reboot", is_back, timeout=machine.spec.boot_timeout if machine.spec else 0)
