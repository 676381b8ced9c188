"""The script that installs packages, with the real apt and dpkg, on a root of the test's own."""

import fcntl
import hashlib
import os
import subprocess

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt.host_setup import install_arguments
from sandbox.commands import run

CONTROL = "Package: wanted\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: nothing\n"
FOLDERS = (
    "etc/apt/apt.conf.d",
    "var/lib/apt/lists/partial",
    "var/cache/apt/archives/partial",
    "var/lib/dpkg",
    "var/log/apt",
)


@pytest.fixture
def root(tmp_path):
    """It has one source that holds the package `wanted`, and one that is broken."""
    for folder in (*FOLDERS, "wanted/DEBIAN", "source"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "wanted/DEBIAN").chmod(0o755)
    (tmp_path / "wanted/DEBIAN/control").write_text(CONTROL)
    package = tmp_path / "source/wanted.deb"
    run("dpkg-deb", "--build", tmp_path / "wanted", package)
    size, digest = package.stat().st_size, hashlib.sha256(package.read_bytes()).hexdigest()
    (tmp_path / "source/Packages").write_text(f"{CONTROL}Filename: wanted.deb\nSize: {size}\nSHA256: {digest}\n")
    sources = (f"deb [trusted=yes] file:{tmp_path}/{name} ./\n" for name in ("source", "gone"))
    (tmp_path / "etc/apt/sources.list").write_text("".join(sources))
    (tmp_path / "var/lib/dpkg/status").touch()
    dpkg = f'"--root={tmp_path}"; "--log={tmp_path}/log"; "--force-not-root"; "--force-bad-path";'
    (tmp_path / "apt.conf").write_text(f'Dir "{tmp_path}"; APT::Sandbox::User "root"; DPkg::Options {{ {dpkg} }};')
    return tmp_path


def start(root, package):
    command = install_arguments({"ansible_os_family": "Debian"}, [package])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(command["argv"], env=os.environ | {"APT_CONFIG": f"{root}/apt.conf"}, text=True, **pipes)
    with process.stdin:
        process.stdin.write(command["stdin"])
    return process


@pytest.mark.parametrize("lock", ["var/lib/apt/lists/lock", "var/lib/dpkg/lock-frontend"])
def test_it_waits_for_another_apt_and_goes_past_a_broken_source(root, lock):
    with (root / lock).open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        process = start(root, "wanted")
        assert "Waiting for another apt to finish.\n" in process.stdout
    with process:
        assert process.wait() == 0, process.stderr.read()
    assert "Status: install ok installed" in (root / "var/lib/dpkg/status").read_text()


def test_a_package_that_cannot_be_had_is_named_with_the_broken_source(root):
    with start(root, "other") as process:
        complaint = process.stderr.read()
    assert process.returncode != 0
    assert "Unable to locate package other" in complaint and f"{root}/gone" in complaint
