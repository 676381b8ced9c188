"""The modules' logic, in this process, against the simulator on loopback."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox import api as api_module
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox import tasks
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.api import Api
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.directory import Directory
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.jobs import Jobs
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.snippets import plan_snippet
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.wanted import ARGUMENT_SPEC, Wanted

from tests.standins.proxmox import Proxmox

IMAGE = "local:import/debian.qcow2"
QCOW2 = b"QFI\xfb\0\0\0\3" + bytes(16) + (3 << 30).to_bytes(8, "big")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    hurried = SimpleNamespace(sleep=lambda seconds: time.sleep(seconds / 25), monotonic=time.monotonic)
    monkeypatch.setattr(tasks, "time", hurried)
    monkeypatch.setattr(api_module, "time", hurried)


@pytest.fixture(params=[pytest.param(8, marks=pytest.mark.slow), 9], ids="pve{}".format)
def major(request):
    return request.param


@pytest.fixture
def pve(major, tmp_path):
    with Proxmox(tmp_path, major=major, nodes=("pve1", "pve2")) as pve:
        pve.workers.default_seconds = 0.001
        pve.add_file(IMAGE, QCOW2)
        yield pve


def validated(pve, **arguments):
    connection = {"api_url": pve.url, "api_token": str(pve.token), "ca_file": str(pve.ca_file), "node": "pve1"}
    result = ArgumentSpecValidator(ARGUMENT_SPEC).validate(connection | arguments)
    assert not result.error_messages
    return result.validated_parameters


def connect(pve, **arguments):
    return Directory(Api(validated(pve, **arguments)))


def web(**changes):
    """A VM with an image, two disks, a NIC and a seed."""
    return {
        "name": "web",
        "image": IMAGE,
        "memory": "2G",
        "root_disk": {"storage": "local-lvm", "size": "10G"},
        "disks": [{"name": "data", "storage": "ceph", "size": "5G"}],
        "nics": [{"bridge": "vmbr0"}],
        "seed": {"user_data": "#cloud-config\n"},
        **changes,
    }


class Runner:
    def __init__(self, pve):
        self.pve = pve

    def jobs(self, *vms, check_mode=False, **shared):
        options = validated(self.pve, vms=list(vms), **shared)

        def write_snippets(contents):
            local = self.pve.nodes[options["node"]].storage(options["file_storage"])
            real = {path: local.path / Path(path).relative_to(local.configured_path) for path in contents}
            steps = {path: plan_snippet({"path": real[path], "content": text}) for path, text in contents.items()}
            for step in steps.values():
                if step.acts and not check_mode:
                    step.apply()
            return {path for path, step in steps.items() if step.acts}

        limits = {key: options[key] for key in ("storage_concurrency", "reserved_vmids")}
        return Jobs(Directory(Api(options)), write_snippets, **limits).run(Wanted.parse_all(options), check_mode)

    def __call__(self, vm, **shared):
        """Converge one VM, holding the run to what check mode said and a second run to changing nothing."""
        writes = len(self.pve.writes())
        (predicted,) = self.jobs(vm, check_mode=True, **shared)
        assert len(self.pve.writes()) == writes
        (job,) = self.jobs(vm, **shared)
        assert (job.error, job.changes) == ("", predicted.changes)
        assert job.acts or len(self.pve.writes()) == writes
        if vm.get("state") != "restarted":
            writes = len(self.pve.writes())
            (again,) = self.jobs(vm, **shared)
            assert (again.error, [str(c) for c in again.changes if c.acts]) == ("", [])
            assert self.pve.writes()[writes:] == []
        return {change.field: change.kind.name for change in job.changes if change.field != "mark"}

    def error(self, vm, **shared):
        (job,) = self.jobs(vm, **shared)
        assert job.error
        return job.error


@pytest.fixture
def run(pve):
    return Runner(pve)
