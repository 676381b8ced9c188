"""Work grows no faster than the number of VMs. Lines that run are counted, since time depends on the machine."""

import sys
import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.integration.proxmox_modules.conftest import IMAGE, QCOW2, short_pauses  # noqa: F401
from tests.standins.proxmox import Proxmox

from .direct import Cluster

FEW, MANY = 8, 48


@contextmanager
def counting(lines):
    def count(frame, event, argument):
        lines[frame.f_code.co_filename.rpartition("/plugins/")[2], frame.f_lineno] += 1
        return count

    def enter(frame, event, argument):
        name = frame.f_code.co_filename
        return count if "/plugins/" in name or "/standins/proxmox/api/" in name else None

    threading.settrace(enter)
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(None)
        threading.settrace(None)


def work(folder, size):
    lines = Counter()
    folder.mkdir()
    with Proxmox(folder) as pve, counting(lines):
        pve.add_file(IMAGE, QCOW2)
        cluster = Cluster(folder, pve, {f"vm{n}": {"vm_ip": f"10.0.0.{n + 2}/24"} for n in range(size)})
        cluster.converge()
        cluster.converge(vm_autostart=False)
        cluster.converge(vm_state="absent")
    return lines


@pytest.mark.slow
def test_no_line_runs_more_often_per_vm_in_a_larger_cluster(tmp_path):
    few, many = work(tmp_path / "few", FEW), work(tmp_path / "many", MANY)
    # A task is polled more often on a busy machine.
    steady = {line: runs for line, runs in many.items() if runs > 10 * MANY and "tasks.py" not in line[0]}
    assert {line: (few[line], runs) for line, runs in steady.items() if runs / MANY > 2 * few[line] / FEW} == {}
