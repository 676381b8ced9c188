"""What a machine with no route out installs from: an apt repository and a wheelhouse, both for the guest tree."""

import hashlib
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt.host_setup import package_names
from packaging.requirements import Requirement
from sandbox.cache import CACHE, cached
from sandbox.commands import run
from sandbox.guest_tree import guest_tree
from sandbox.namespace import Namespace

from tests.lab.project import REPOSITORY

BUILD_PACKAGES = ("python3-venv", "gcc", "libc6-dev", "pkg-config", "libvirt-dev", "python3-dev")
PACKAGES = (
    *package_names({"ansible_os_family": "Debian"}),
    "apparmor",
    *BUILD_PACKAGES,
)
GUEST_PYTHON = "3.11"
BUILD_LIBVIRT_PYTHON = f"""
apt-get install --yes --no-install-recommends {" ".join(BUILD_PACKAGES)}
python3 -m venv /tmp/venv
/tmp/venv/bin/pip wheel --no-index --find-links=/srv --wheel-dir=/srv libvirt-python
"""
REQUIREMENTS = ("requirements.txt", "requirements-libvirt.txt")


def apt_repository():
    """A flat, unsigned repository of `PACKAGES` and all that the guest tree lacks for them."""
    return cached("apt", (guest_tree(), sorted(PACKAGES)), _download_packages)


def wheelhouse():
    """The controller's requirements."""
    recipe = [(REPOSITORY / name).read_text() for name in (*REQUIREMENTS, "constraints.txt")]
    return cached("wheels", (guest_tree(), BUILD_LIBVIRT_PYTHON, recipe), _build_wheels)


def extend_guest_tree(root, script, **folders):
    """Copy the guest tree to `root` and run a script there, which may use apt. `folders` are lent to it by name."""
    run("cp", "--archive", guest_tree(), root)
    (root / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/mnt ./\n")
    with Namespace() as builder:
        for name, source in {"mnt": apt_repository(), "dev": "/dev", "proc": "/proc", **folders}.items():
            builder.run("mount", "--rbind", source, root / name)
        environment = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}
        builder.run("chroot", root, "sh", "-ec", f"apt-get update{script}", env=environment, timeout=900)


def _download_packages(folder):
    with tempfile.TemporaryDirectory() as name, (folder / "Packages").open("w") as index:
        scratch = Path(name)
        for path in ("state/lists/partial", "archives/partial"):
            (scratch / path).mkdir(parents=True)
        settings = {
            "Dir::Etc::SourceList": guest_tree() / "etc/apt/sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::Etc::TrustedParts": guest_tree() / "etc/apt/trusted.gpg.d",
            "Dir::State": scratch / "state",
            "Dir::State::Status": guest_tree() / "var/lib/dpkg/status",
            "Dir::Cache": scratch,
        }
        options = (f"-o{key}={value}" for key, value in settings.items())
        apt = partial(run, "apt-get", "--yes", "--no-install-recommends", *options)
        apt("update")
        apt("install", "--download-only", *PACKAGES)
        for original in sorted(scratch.glob("archives/*.deb")):
            package = folder / f"{original.name.partition('_')[0]}.deb"
            _repack(original, package, scratch)
            content = package.read_bytes()
            index.write(run("dpkg-deb", "--field", package))
            index.write(f"Filename: {package.name}\nSize: {len(content)}\n")
            index.write(f"SHA256: {hashlib.sha256(content).hexdigest()}\n\n")


def _repack(original, package, scratch):
    """The same files under zstd: an emulated CPU takes minutes to undo xz."""
    (scratch / "debian-binary").write_text("2.0\n")
    for member, option in (("control.tar", "--ctrl-tarfile"), ("data.tar", "--fsys-tarfile")):
        with (scratch / member).open("wb") as file:
            subprocess.run(["dpkg-deb", option, original], stdout=file, check=True)
    run("zstd", "--force", "data.tar", cwd=scratch)
    run("ar", "rcS", package, "debian-binary", "control.tar", "data.tar.zst", cwd=scratch)


def _build_wheels(folder):
    """For the guest's Python and libvirt, which need not be this machine's."""
    pins = [f"--constraint={_for_guest('constraints.txt', folder)}"]
    download = partial(run, sys.executable, "-m", "pip", "download", f"--dest={folder}", *pins)
    platforms = (f"--platform=manylinux{name}_x86_64" for name in ("2014", "_2_28", "_2_34"))
    binaries = ("--only-binary=:all:", f"--python-version={GUEST_PYTHON}", *platforms)
    download(*binaries, f"--requirement={_for_guest('requirements.txt', folder)}", "setuptools", "wheel")
    download("--no-binary=libvirt-python", f"--requirement={_for_guest('requirements-libvirt.txt', folder)}")
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        extend_guest_tree(Path(scratch, "root"), BUILD_LIBVIRT_PYTHON, srv=folder)


def _for_guest(name, folder):
    """A copy of a requirements file, with its markers decided for the guest's Python."""
    lines = (line.partition("#")[0].strip() for line in (REPOSITORY / name).read_text().splitlines())
    listed = (Requirement(line) for line in lines if line)
    applying = (one for one in listed if not one.marker or one.marker.evaluate({"python_version": GUEST_PYTHON}))
    (folder / name).write_text("".join(f"{one.name}{one.specifier}\n" for one in applying))
    return folder / name
