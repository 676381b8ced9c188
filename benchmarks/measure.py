"""Time a command and watch its memory."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandbox.commands import SandboxError, Word
from sandbox.namespace import Namespace

REPOSITORY = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float  # The peak of the command and all its descendants together, with shared pages counted once.
    output: str

    @property
    def changes(self) -> int:
        """How many changes a playbook's recap reports."""
        return sum(map(int, re.findall(r" changed=(\d+)", self.output)))


def measure(namespace: Namespace, *command: Word, cwd: Path, env: Mapping[str, str] | None = None) -> Measurement:
    peak, done = 0.0, threading.Event()

    def watch_memory() -> None:
        nonlocal peak
        while not done.wait(0.25):
            peak = max(peak, _megabytes(process.pid))

    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = namespace.popen(
            *command, cwd=cwd, env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        threading.Thread(target=watch_memory).start()
        try:
            status = process.wait()
        finally:
            done.set()
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if status != 0:
        raise SandboxError(f"{command[0]} failed:\n{output[-3000:]}")
    return Measurement(seconds, peak, output)


def playbook(
    namespace: Namespace, name: Word, inventory: object, *options: str, cwd: Path, env: Mapping[str, str] | None = None
) -> Measurement:
    (cwd / "inventory.json").write_text(json.dumps(inventory, default=str))
    command = (Path(sys.executable).with_name("ansible-playbook"), name, "--inventory=inventory.json", *options)
    return measure(namespace, *command, cwd=cwd, env={"ANSIBLE_CONFIG": f"{REPOSITORY}/ansible.cfg", **(env or {})})


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, ready for the docs."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("|", " | ".join(row), "|")
    print()


def _megabytes(pid: int) -> float:
    total = 0.0
    with suppress(OSError):
        if match := re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE):
            total += int(match[1]) * 1024 / 1e6
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_megabytes(int(child)) for child in children.read_text().split())
    return total
