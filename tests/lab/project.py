"""A user's folder: an inventory, and runs of the real ansible-playbook against it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml
from sandbox.commands import run

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAMS = Path(sys.executable).parent


def copy_repository(target):
    """Copy the work tree, less what git ignores."""
    for name in run("git", "-c", "safe.directory=*", "ls-files", "-coz", "--exclude-standard", cwd=REPOSITORY).split(
        "\0"
    ):
        if name and os.path.lexists(REPOSITORY / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, target / name, follow_symlinks=False)
    return target


@dataclass(frozen=True)
class Result:
    rc: int
    output: str

    @property
    def recap(self):
        """The play recap: host -> Counter of ok, changed, unreachable, failed, skipped, rescued and ignored."""
        lines = re.findall(r"^(\S+)\s+: (ok=.*)$", self.output.rpartition("PLAY RECAP")[2], re.MULTILINE)
        return {host: Counter({key: int(n) for key, n in re.findall(r"(\w+)=(\d+)", rest)}) for host, rest in lines}

    @property
    def changed(self):
        assert self.recap, f"The run ended without a recap:\n{self.output}"
        return sum(counts["changed"] for counts in self.recap.values())

    @property
    def text(self):
        """The output on one line, for finding a message wherever Ansible wrapped it."""
        return " ".join(self.output.split())


class Run:
    """A playbook under way."""

    def __init__(self, process, log):
        self.process = process
        self.log = log

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait(self, timeout=600):
        try:
            self.process.wait(timeout)
        except BaseException:
            print(self.kill().output)
            raise
        return Result(self.process.returncode, self.output)

    def kill(self):
        """End the run as a power cut would: Ansible's workers and modules too, which have sessions of their own."""
        # All are found before any is killed, since the children of a dead process are no longer listed.
        for pid in list(_freeze_tree(self.process.pid)) if self.process.poll() is None else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return Result(self.process.wait(), self.output)


def _freeze_tree(pid):
    with suppress(ProcessLookupError, FileNotFoundError):
        os.kill(pid, signal.SIGSTOP)
        yield pid
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _freeze_tree(int(child))


class Project:
    """`inventory/` in a folder, run inside a namespace. Change `hosts` or `vars` and run again."""

    def __init__(self, folder, namespace, hosts=None, **variables):
        self.folder = folder
        self.namespace = namespace
        self.hosts = hosts or {}
        self.vars = variables
        self.env = {}
        self.inventory = folder / "inventory"
        self.inventory.mkdir(parents=True, exist_ok=True)

    @classmethod
    def from_example(cls, source, folder, namespace, **variables):
        """Copy an inventory of this repository. `vars` then override its own, as extra variables."""
        ignore = shutil.ignore_patterns(".kiln", "*.md")
        shutil.copytree(REPOSITORY / source, folder / "inventory", ignore=ignore)
        project = cls(folder, namespace)
        project.hosts = None
        project.vars = variables
        return project

    @property
    def state(self):
        """The cluster's state folder, once a run has made it."""
        (folder,) = (path for path in self.folder.glob("**/.kiln/*") if path.is_dir())
        return folder

    def write(self, name, content):
        """Write text, or data as YAML, to a path below the project's folder."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            content = yaml.safe_dump(json.loads(json.dumps(content, default=os.fspath)), sort_keys=False)
        path.write_text(content)
        return path

    def start(self, playbook="site", *arguments, **extra_vars):
        """Start one of Kiln's playbooks by name, or any playbook by path."""
        if self.hosts is None:
            extra_vars = self.vars | extra_vars
        else:
            self.write("inventory/hosts.yml", self.hosts)
            self.write("inventory/group_vars/all.yml", self.vars)
        command = [
            PROGRAMS / "ansible-playbook",
            playbook if isinstance(playbook, Path) else f"kiln.cluster.{playbook}",
            *("--inventory", self.inventory, *arguments),
            *(("--extra-vars", json.dumps(extra_vars, default=os.fspath)) if extra_vars else ()),
        ]
        with tempfile.NamedTemporaryFile(dir=self.folder, prefix="run-", suffix=".log", delete=False) as log:
            process = self.namespace.popen(
                *command, cwd=self.folder, env=self.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return Run(process, Path(log.name))

    def run(self, playbook="site", *arguments, fails=False, timeout=600, **extra_vars):
        """Run a playbook, and assert that it passes, or that it `fails`. With `fails=None`, either will do."""
        result = self.start(playbook, *arguments, **extra_vars).wait(timeout)
        print(result.output)  # pytest shows it when the test fails
        assert fails in (None, result.rc != 0), f"{playbook} ended with status {result.rc}:\n{result.output[-3000:]}"
        return result

    def tasks(self, tasks, *arguments, hosts="localhost", **options):
        """Run a list of tasks as a playbook."""
        playbook = self.write("tasks.yml", [{"hosts": hosts, "gather_facts": False, "tasks": tasks}])
        return self.run(playbook, *arguments, **options)

    def results(self, tasks, *arguments, **options):
        """Run tasks on localhost, going on after a failed one, and return what each registered."""
        target = self.folder / "results.json"
        names = [f"result_{index}" for index in range(len(tasks))]
        steps = [{"register": name, "ignore_errors": True} | task for name, task in zip(names, tasks, strict=True)]
        content = "{{ [" + ", ".join(step["register"] for step in steps) + "] | to_json }}"
        save = {"ansible.builtin.copy": {"content": content, "dest": target}, "check_mode": False, "diff": False}
        self.tasks([*steps, save], *arguments, **options)
        return json.loads(target.read_text())

    def members(self):
        """The hosts of an example that join its cluster."""
        command = (PROGRAMS / "ansible", "--inventory", self.inventory, "--list-hosts", "control_plane:workers")
        return self.namespace.run(*command, env=self.environment).split()[2:]

    def ssh(self, node, command, **options):
        """Run a command on a node, as the state folder's ssh_config says and with host key checking on."""
        strict = ("-o", "StrictHostKeyChecking=yes", "-o", "BatchMode=yes")
        return self.namespace.run("ssh", "-F", self.state / "ssh_config", *strict, node, command, **options).strip()

    def kubectl(self, *arguments, **options):
        kubeconfig = ("--kubeconfig", self.state / "kubeconfig", "--cache-dir", self.folder / "kubectl-cache")
        return self.namespace.run(PROGRAMS / "kubectl", *kubeconfig, *arguments, **options).strip()

    @property
    def environment(self):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith("ANSIBLE_") and name != "SSH_AUTH_SOCK"
        }
        return {
            **inherited,
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "ANSIBLE_CONFIG": str(REPOSITORY / "ansible.cfg"),
            "ANSIBLE_NOCOLOR": "1",
            "ANSIBLE_HOME": str(self.folder / ".ansible"),
            "XDG_CACHE_HOME": str(self.folder / ".cache"),
            # Labs reuse addresses, so each keeps its shared SSH connections in its own /run.
            "ANSIBLE_SSH_CONTROL_PATH_DIR": "/run/ansible-ssh",
            **self.env,
        }
