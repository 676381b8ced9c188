"""Changes the keys of a node's login, and tries them."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ..firstboot.login import HOST_KEY
from ..model.machine import Machine
from ..model.run import Run
from ..state.folder import KNOWN_HOSTS, SSH_CONFIG, SSH_KEY, StateFolder
from ..state.ssh_keys import KeyPair
from .access import host_keys_of, ssh_config
from .reach import login_inputs
from .scripts import assignments, read_script
from .ssh import Ssh, Unreachable
from .waiting import wait_for

_SSHD_RESTART = 30


def authorise(run: Run, machine: Machine) -> None:
    """Give it the keys that are in force, and the inventory's."""
    Ssh(run).run(machine, assignments(**login_inputs(run, machine, wait=False, apply=True)) + read_script("login.sh"))


def give_host_key(run: Run, machine: Machine) -> None:
    key = run.secrets.host_key(machine.vm_name, machine.epoch)
    inputs = assignments(file=HOST_KEY, private=key.private, public=key.public)
    Ssh(run).run(machine, inputs + read_script("host_key.sh"))
    wait_for(
        "its new host key", lambda: _log_in(run, machine, run.secrets.client_key, key.public), timeout=_SSHD_RESTART
    )


def admits(run: Run, machine: Machine, key: KeyPair) -> bool:
    try:
        _log_in(run, machine, key, *host_keys_of(run, machine))
    except Unreachable as error:
        if "Permission denied (" in str(error):
            return False
        raise
    return True


def _log_in(run: Run, machine: Machine, key: KeyPair, *host_keys: str) -> None:
    """Anew, with nothing but these keys."""
    with tempfile.TemporaryDirectory(dir=run.scratch_dir) as name:
        folder = StateFolder(Path(name))
        folder.write(SSH_KEY, key.private)
        folder.write(KNOWN_HOSTS, "".join(f"{machine.vm_name} {each}\n" for each in host_keys))
        folder.write(SSH_CONFIG, ssh_config([machine], folder.path))
        ssh = Ssh(run, folder.path)
        ssh.run(machine, "true")
        ssh.disconnect(machine)
