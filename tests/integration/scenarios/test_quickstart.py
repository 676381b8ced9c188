"""scripts/quickstart, in a copy of the repository."""

import shlex
import subprocess

import pytest
from sandbox.commands import run

from tests.lab.project import REPOSITORY, copy_repository


@pytest.fixture
def quickstart(tmp_path):
    clone = copy_repository(tmp_path / "a clone")
    (clone / ".venv").symlink_to(REPOSITORY / ".venv")

    def quickstart(*arguments):
        result = subprocess.run(
            ["scripts/quickstart", *arguments], cwd=clone, input="", capture_output=True, text=True, timeout=1100
        )
        print(result.stdout, result.stderr)
        return result

    quickstart.clone = clone
    yield quickstart
    quickstart("--offline", "--destroy")


def test_mistakes_get_one_clear_line(quickstart):
    assert "there is no file nowhere" in quickstart("--offline", "--k3s-binary", "nowhere").stderr
    assert "is not running" in quickstart("--run", "true").stderr
    assert "no sandbox to remove" in quickstart("--offline", "--destroy").stdout


@pytest.mark.slow
def test_three_guests_without_k3s(quickstart):
    result = quickstart("--offline")
    assert result.returncode == 0
    for node, address in (("server-1", 11), ("agent-1", 21), ("agent-2", 22)):
        assert f"Logged in to {node} as kiln, at 192.168.150.{address}" in result.stdout
    assert "Kubernetes was SKIPPED" in result.stdout
    assert "--k3s-binary" in result.stdout

    (advice,) = (line for line in result.stdout.splitlines() if "--run" in line and line.endswith("agent-2"))
    assert quickstart(*shlex.split(advice)[1:], "hostname").stdout == "agent-2\n"
    assert "changed=0" in quickstart("--offline").stdout

    init = quickstart("--run", "readlink", "/proc/self/ns/pid").stdout.strip("pid:[]\n")
    assert quickstart("--destroy").returncode == 0
    assert init not in run("lsns", "--type=pid", "--output=NS")
    assert not list(quickstart.clone.glob("inventory/.kiln/*"))
