"""The file that tests give as `k3s_binary`, and what a container node must mount for it to run."""

import os
import shlex
import sys
from pathlib import Path

from tests.standins.kubernetes.process import program

PROJECT = Path(__file__).resolve().parents[3]
HOST_USR = "/opt/standin/usr"
VERSION = "v1.34.1+k3s1"
PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "etcd")

VERSION_CHECK = """\
#!/bin/sh
if [ "$1" = --version ]; then
    printf 'k3s version %s (0badc0de)\\ngo version go1.24.6\\n' {version}
    exit
fi"""
# The stand-in borrows this machine's /usr in a mount namespace of its own, so the node needs no Python.
LAUNCHER = """
{fault}
exec unshare --mount sh -c 'mount --bind {usr} /usr && exec env "$@"' - {command} "$@"
"""


def contracts():
    folder = os.environ.get("KILN_CONTRACTS")
    return Path(folder).resolve() if folder else None


def mounts():
    """Read-only mounts, as {path on this machine: path in the node}."""
    programs = [Path(program(name)).resolve().parent for name in PROGRAMS]
    folders = [PROJECT, Path(sys.prefix), Path(sys.base_prefix), *programs, *filter(None, [contracts()])]
    needed = [folder for folder in folders if not folder.is_relative_to("/usr")]
    outermost = [folder for folder in needed if not any(other in folder.parents for other in needed)]
    return {"/usr": HOST_USR} | {str(folder): str(folder) for folder in outermost}


def write(path, version=VERSION, *, crashes=False):
    command = [
        f"PYTHONPATH={PROJECT}",
        f"PATH={os.environ['PATH']}:/usr/sbin",
        f"KILN_CONTRACTS={contracts() or ''}",
        f"STANDIN_VERSION={version}",
        *(sys.executable, "-m", "tests.standins.k3s"),
    ]
    fault = "echo 'level=fatal msg=\"this build is broken\"' >&2; exit 1" if crashes else ""
    path = Path(path)
    path.write_text(
        (VERSION_CHECK + LAUNCHER).format(version=version, fault=fault, usr=HOST_USR, command=shlex.join(command))
    )
    path.chmod(0o755)
    return path
