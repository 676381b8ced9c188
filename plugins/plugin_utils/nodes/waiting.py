"""Waits that have a deadline, and work on many nodes at once."""

from __future__ import annotations

import resource
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Protocol, TypeVar

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..output import say


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T")
N = TypeVar("N", bound=Named)

_PROGRESS_EVERY = 15.0
_FILES_PER_NODE = 8


class NotYet(KilnError):
    """Raised by a probe that may succeed later."""


class GaveUp(KilnError):
    """A wait reached its deadline."""

    def __init__(self, stage: str, seconds: float, last: NotYet) -> None:
        super().__init__(f"gave up waiting for {stage} after {seconds:.0f} s; last error: {last}")
        self.stage = stage
        self.last = last


def wait_for(stage: str, probe: Callable[[], T], *, timeout: float, interval: float = 1.0) -> T:
    """Call `probe` until it stops raising NotYet. Within `for_each`, progress is left to that."""
    started = shown = time.monotonic()
    while True:
        try:
            return probe()
        except NotYet as error:
            now = time.monotonic()
            if now - started >= timeout:
                raise GaveUp(stage, timeout, error) from None
            if now - shown >= _PROGRESS_EVERY and not threading.current_thread().name.startswith("kiln-node"):
                say(f"  waiting for {stage} ({now - started:.0f} of {timeout:.0f} s): {error}")
                shown = now
        time.sleep(interval)


def for_each(stage: str, machines: Sequence[N], work: Callable[[N], T]) -> tuple[dict[str, T], dict[str, str]]:
    """Do `work` on all the machines at once. Gives the results and the errors, each by machine name."""
    _allow_open_files(_FILES_PER_NODE * len(machines))
    results: dict[str, T] = {}
    errors: dict[str, str] = {}
    started = time.monotonic()
    with ThreadPoolExecutor(max(len(machines), 1), thread_name_prefix="kiln-node") as pool:
        futures = {machine.name: pool.submit(work, machine) for machine in machines}
        while wait(futures.values(), timeout=_PROGRESS_EVERY).not_done:
            busy = name_some(name for name, future in futures.items() if not future.done())
            say(f"  {stage} ({time.monotonic() - started:.0f} s): waiting for {busy}")
    for name, future in futures.items():
        try:
            results[name] = future.result()
        except KilnError as error:
            errors[name] = str(error)
    return results, errors


def _allow_open_files(count: int) -> None:
    """The usual limit of 1024 would not do for a few hundred connections at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 256 if hard == resource.RLIM_INFINITY else min(count + 256, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
