"""Build the cluster in inventory/: on this machine's libvirt where that can work, else in a sandbox."""

from __future__ import annotations

import argparse
import grp
import json
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.images.catalogue import CATALOGUE
from ansible_collections.kiln.cluster.plugins.module_utils.images.fetch import download
from ansible_collections.kiln.cluster.plugins.module_utils.images.source import Transport, is_url, read_chunks
from sandbox.cache import CACHE
from sandbox.commands import SandboxError, Word
from sandbox.guest_disk import guest_image
from sandbox.hypervisor import Hypervisor
from sandbox.namespace import name_for

REPOSITORY = Path(__file__).resolve().parents[1]
PROGRAMS = Path(sys.executable).parent
# The sandbox's cluster is not the one on this machine's libvirt, so it has secrets of its own.
SANDBOX_STATE = REPOSITORY / "inventory/.kiln/sandbox"
SYSTEMD = Path("/run/systemd/system")
K3S_RELEASE = "https://github.com/k3s-io/k3s/releases/latest/download"
K3S_SKIPPED = """\
Kubernetes was SKIPPED: there is no k3s binary here, and none could be downloaded.
To add it, fetch `k3s` from https://github.com/k3s-io/k3s/releases and run:
  scripts/quickstart --destroy
  scripts/quickstart {options} --k3s-binary PATH"""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/quickstart", description=__doc__, allow_abbrev=False)
    parser.add_argument("--sandbox", action="store_true", help="use a private libvirt with no route out")
    parser.add_argument("--offline", action="store_true", help="download nothing but packages; implies --sandbox")
    parser.add_argument("--k3s-binary", type=existing_file, metavar="PATH", help="use this k3s, and download none")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--destroy", action="store_true", help="remove what the quickstart made")
    action.add_argument("--run", nargs=argparse.REMAINDER, help="run a command in the sandbox, where the nodes answer")
    return parser.parse_args()


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text).resolve()


def main() -> int:
    options = parse_options()
    user = pwd.getpwuid(int(os.environ.get("SUDO_UID", 0)) if os.geteuid() == 0 else os.geteuid())
    sandbox = Sandbox(user)
    if options.run is not None:
        become_root()
        return sandbox.call(*options.run or [user.pw_shell])

    reason = why_sandbox(options, sandbox)
    if reason is None:
        return on_this_machine(options)
    if options.destroy:
        return sandbox.destroy()
    if os.geteuid() != 0:
        print(f"\nA sandbox is needed, because {reason}")
        # The choice must not be made again: it could come out differently.
        become_root("--sandbox")
    say(f"Using a private libvirt in its own network namespace, because {reason}")
    return sandbox.build(options)


def why_sandbox(options: argparse.Namespace, sandbox: Sandbox) -> str | None:
    if options.sandbox or options.offline:
        return f"of --{'sandbox' if options.sandbox else 'offline'}."
    if sandbox.hypervisor.folder.exists():
        return "an earlier run did. To choose anew: scripts/quickstart --destroy"
    if not SYSTEMD.is_dir():
        return "this machine has no service manager."
    # A cluster that is on this machine already has its image, and must not be doubled by an outage.
    built = (REPOSITORY / "inventory/.kiln" / inventory_variable("cluster_name")).exists()
    if not options.destroy and not built and (failure := image_failure()):
        return f"the image is out of reach.\n{failure}"
    return None


def on_this_machine(options: argparse.Namespace) -> int:
    command: list[Word] = [PROGRAMS / "ansible-playbook"]
    if options.destroy:
        name = inventory_variable("cluster_name")
        command += ["kiln.cluster.destroy", f"--extra-vars=confirm={name}"]
    else:
        say("Using this machine's own libvirt. For a private one, add --sandbox.")
        command += ["site.yml"]
        if options.k3s_binary:
            command += [extra_vars(k3s_binary=options.k3s_binary)]
    # Ansible does not share the terminal's sudo session, so only a sudo that never asks will do without.
    if os.geteuid() != 0 and subprocess.call([sudo(), "-nk", "true"], stderr=subprocess.DEVNULL) != 0:
        command += ["--ask-become-pass"]
        if sudo() != "sudo" and "ANSIBLE_BECOME_EXE" not in os.environ:
            command = ["env", f"ANSIBLE_BECOME_EXE={sudo()}", *command]
    say(shlex.join(map(str, command)))
    return subprocess.call(list(map(str, command)), cwd=REPOSITORY)


class Sandbox:
    """Root makes the namespace. All that runs in it runs as the user, who thus owns the cluster's files."""

    def __init__(self, user: pwd.struct_passwd) -> None:
        self.user = user
        self.hypervisor = Hypervisor(name_for("quickstart"), group=grp.getgrgid(user.pw_gid).gr_name)

    def call(self, *command: Word) -> int:
        user = self.user
        path = f"{PROGRAMS}:{os.environ['PATH']}"
        environment = os.environ | {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "PATH": path}
        as_user = ("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups")
        return self.hypervisor.popen(*as_user, *command, env=environment).wait()

    def build(self, options: argparse.Namespace) -> int:
        os.chdir(REPOSITORY)
        if subprocess.call([REPOSITORY / "scripts/setup", "--sandbox"]) != 0:
            return 1
        say("Building a guest image from Debian's packages. The first time, this takes about two minutes.")
        variables: dict[str, object] = {"vm_image": {"url": guest_image()}, "libvirt_manage_host": False}
        # Emulated CPUs that outnumber the real ones spend their time waiting for each other.
        variables |= {"vm_cpus": 2 if (os.cpu_count() or 1) >= 8 else 1, "vm_boot_timeout": 1800}
        k3s = options.k3s_binary or shutil.which("k3s") or (None if options.offline else download_k3s())
        variables |= {"k3s_binary": k3s} if k3s else {"cluster_distribution": "none"}

        say("Running site.yml. The guests are emulated, so they take a few minutes to boot.")
        self.hypervisor.start()
        if self.call("ansible-playbook", "site.yml", extra_vars(cluster_state_dir=SANDBOX_STATE, **variables)) != 0:
            return 1

        say("Logging in to each node")
        ssh = ("ssh", "-F", str((SANDBOX_STATE / "ssh_config").relative_to(REPOSITORY)))
        nodes = re.findall(r"^Host ([^*\s]+)$", (SANDBOX_STATE / "ssh_config").read_text(), re.MULTILINE)
        greeting = 'echo "Logged in to $(hostname) as $(whoami), at" $(hostname -I)'
        if any([self.call(*ssh, "-n", node, greeting) for node in nodes]):  # noqa: C419 - try every node
            return 1

        say("The nodes answer only inside the sandbox. To reach them:")
        for node in nodes:
            print(f"  scripts/quickstart --run {shlex.join([*ssh, node])}")
        if k3s:
            print(f"  scripts/quickstart --run {shlex.join([*ssh, nodes[0]])} sudo k3s kubectl get nodes")
            print("\nThe sandbox has no route out, so pods whose images come from a registry stay pending.")
        else:
            print("\n" + K3S_SKIPPED.format(options="--offline" if options.offline else "--sandbox"))
        print("\nTo remove everything: scripts/quickstart --destroy")
        return 0

    def destroy(self) -> int:
        if not self.hypervisor.folder.exists() and not SANDBOX_STATE.exists():
            say("There is no sandbox to remove.")
            return 0
        become_root()
        self.hypervisor.close()
        shutil.rmtree(SANDBOX_STATE, ignore_errors=True)
        say(f"Removed the sandbox, with its VMs, disks and secrets. Clones share the downloads in {CACHE}, which stay.")
        return 0


def download_k3s() -> Path | None:
    """Fetch k3s now, since nothing can be fetched from inside the sandbox."""
    binary = CACHE / "k3s"
    try:
        if not binary.exists():
            download(f"{K3S_RELEASE}/k3s", binary, f"sha256:{K3S_RELEASE}/sha256sum-amd64.txt")
    except KilnError as error:
        print(f"k3s could not be downloaded: {error}")
        return None
    return binary


def inventory_variable(name: str) -> Any:
    # This loader takes Ansible's own tags, such as !vault, for text.
    return yaml.load((REPOSITORY / "inventory/group_vars/all.yml").read_text(), yaml.BaseLoader).get(name, "")


def image_failure() -> str | None:
    """Why the inventory's image cannot be downloaded, if it is one that must be."""
    image = inventory_variable("vm_image")
    source = image.get("url", "") if isinstance(image, dict) else image
    url = CATALOGUE[source].urls["x86_64"] if source in CATALOGUE else source
    if not is_url(url) or "{{" in url:
        return None
    say("Checking that the image can be downloaded")
    try:
        with closing(read_chunks(url, Transport(timeout=10))) as chunks:
            next(chunks, None)
    except KilnError as error:
        return str(error)
    return None


def sudo() -> str:
    """Where `sudo` is sudo-rs, whose password prompt Ansible may miss, Ubuntu keeps the original by another name."""
    return "sudo.ws" if shutil.which("sudo.ws") else "sudo"


def become_root(*arguments: str) -> None:
    """Start again under sudo, unless this is root already."""
    if os.geteuid() != 0:
        print("A network namespace needs root, so this goes on under sudo.", file=sys.stderr, flush=True)
        as_root = [
            sudo(),
            "--preserve-env",
            "env",
            f"PATH={os.environ['PATH']}",
            f"PYTHONPATH={REPOSITORY}/collections",
        ]
        os.execvp(as_root[0], [*as_root, sys.executable, "-B", __file__, *arguments, *sys.argv[1:]])


def extra_vars(**variables: object) -> str:
    return f"--extra-vars={json.dumps(variables, default=str)}"


def say(message: str) -> None:
    print(f"\n==> {message}", flush=True)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SandboxError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit("\nInterrupted. Run the same command to go on, or scripts/quickstart --destroy.")
