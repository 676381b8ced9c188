"""scripts/setup on the RHEL family, which does not run here: scripts play dnf, rpm and Python."""

import shutil
import subprocess

from tests.lab.project import REPOSITORY

DNF = """
case $1 in
repolist) printf '%s\\n' 'repo id   repo name' 'crb       Rocky Linux 9 - CRB' 'crb-debuginfo  CRB - Debug' ;;
install) echo "dnf $*" && cp "${0%/*}/new-python" "${0%/*}/python3.12" ;;
esac
"""
PYTHON = '[ "$1" = -c ] && exit; echo "${0##*/} $1 $2"; exit 1'


def test_rocky_9_gets_a_newer_python_and_the_repository_that_has_libvirts_headers(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    sudo = 'shift 2; exec "$@"'
    for name, script in {"dnf": DNF, "rpm": "exit 1", "python3": "exit 1", "new-python": PYTHON, "sudo": sudo}.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    for name in ("bash", "basename", "cp", "dirname", "env", "sed"):
        (programs / name).symlink_to(shutil.which(name))
    (tmp_path / "scripts").mkdir()
    for name in ("setup", "common.sh"):
        shutil.copy(REPOSITORY / "scripts" / name, tmp_path / "scripts")

    shown = subprocess.run([tmp_path / "scripts/setup"], env={"PATH": programs}, capture_output=True, text=True).stdout

    (install,) = (set(line.split()) for line in shown.splitlines() if line.startswith("dnf install"))
    assert install >= {"--enablerepo=crb", "python3.12", "python3.12-devel", "libvirt-devel", "zstd"}
    assert "--enablerepo=crb-debuginfo" not in install
    assert "python3.12 -m venv" in shown
