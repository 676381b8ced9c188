"""Run one of Molecule's playbooks in a sandbox that lasts from the first step to `destroy`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from sandbox.commands import SandboxError
from sandbox.guest_disk import guest_image
from sandbox.hypervisor import Hypervisor
from sandbox.namespace import name_for


def main(arguments: list[str]) -> int:
    hypervisor = Hypervisor(name_for("molecule")).start()
    environment = {"SANDBOX_IMAGE": str(guest_image()), "SANDBOX_STATE": str(hypervisor.folder / "state")}
    try:
        playbook = Path(sys.executable).with_name("ansible-playbook")
        return hypervisor.popen(playbook, *arguments, env=os.environ | environment).wait()
    finally:
        if any(argument.endswith("/destroy.yml") for argument in arguments):
            hypervisor.close()


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except SandboxError as failure:
        sys.exit(str(failure))
