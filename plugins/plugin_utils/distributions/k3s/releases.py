"""k3s's versions, binaries and image archives, on the controller. Each is downloaded once, verified and kept."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
import tempfile
import urllib.error
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote

from ansible.module_utils.urls import open_url

from ....module_utils.architectures import GO_NAMES
from ....module_utils.errors import KilnError
from ....module_utils.images.fetch import download
from ....module_utils.images.source import printable
from ...inventory.specs import NodeSpec
from ...model.run import Run
from ...output import say
from ...state.cache import release_folder
from .identity import VERSION
from .probe import parse_version

_OFFLINE = "Without internet, give a k3s binary as k3s_binary, or a mirror as k3s_release_url"


def inventory_version(run: Run) -> str | None:
    """The version that the inventory asks for, by number or by its binary."""
    version: str | None = run.cluster.settings[VERSION]
    binaries = dict.fromkeys(filter(None, (node.settings["k3s_binary"] for node in run.inventory.members)))
    for binary in binaries:
        own = _version_of(binary, run.scratch_dir)
        if own and version and own != version:
            raise KilnError(f"k3s_binary {binary} is {own}, but {version} is wanted; make it and k3s_version agree")
        version = version or own
    if binaries and not version:
        raise KilnError("k3s_binary does not tell its version on the controller; check the file, or set k3s_version")
    return version


def founding_version(run: Run) -> str:
    if VERSION not in run.resolved:
        run.resolved[VERSION] = inventory_version(run) or _follow_channel(run.cluster.settings["k3s_channel_url"])
    return run.resolved[VERSION]


def release_binary(run: Run, version: str, arch: str) -> Path:
    return _release_file(run, version, arch, "k3s" if arch == "x86_64" else f"k3s-{GO_NAMES[arch]}")


def release_images(run: Run, version: str, arch: str) -> Path:
    return _release_file(run, version, arch, f"k3s-airgap-images-{GO_NAMES[arch]}.tar.zst")


def fetch_release(run: Run, spec: NodeSpec, version: str, arch: str) -> None:
    """Download what a node will need, so that a failure comes before the node is touched."""
    if not spec.settings["k3s_binary"]:
        release_binary(run, version, arch)
    if spec.settings["k3s_airgap"]:
        release_images(run, version, arch)


@cache
def sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _release_file(run: Run, version: str, arch: str, name: str) -> Path:
    source = run.cluster.settings["k3s_release_url"].rstrip("/")
    file = release_folder("k3s", source, version) / name
    if not file.exists():
        release = f"{source}/{quote(version)}"
        say(f"  downloading {name} {version}")
        try:
            download(f"{release}/{name}", file, f"sha256:{release}/sha256sum-{GO_NAMES[arch]}.txt")
        except KilnError as error:
            raise KilnError(f"{error} {_OFFLINE}.") from None
    return file


def _follow_channel(url: str) -> str:
    try:
        open_url(url, follow_redirects="none", timeout=30, http_agent="kiln").close()
        reason = "it does not redirect to a release"
    except urllib.error.HTTPError as error:
        if match := re.search(r"/(v\d+\.\d+\.\d+[\w.+-]*)$", unquote(error.headers.get("Location", ""))):
            return match[1]
        reason = str(error)
    except OSError as error:
        reason = str(error)
    raise KilnError(f"cannot ask {printable(url)} for k3s's version: {reason}. Set k3s_version. {_OFFLINE}.")


@cache
def _version_of(binary: Path, scratch_dir: Path) -> str | None:
    """None for a binary that the controller cannot run. Nodes check the version again before they install it."""
    with tempfile.TemporaryDirectory(dir=scratch_dir) as folder:
        try:
            # A download has no execute bit, and k3s acts as whichever program it is named after.
            copy = Path(shutil.copyfile(binary, Path(folder, "k3s")))
            copy.chmod(0o700)
            done = subprocess.run([copy, "--version"], capture_output=True, timeout=30, check=False)
        except (OSError, subprocess.TimeoutExpired):
            return None
    return parse_version(done.stdout.decode(errors="replace")) or None
