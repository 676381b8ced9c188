"""Proxmox does most of its work in tasks. These functions see them to their end."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from .api import Api, ProxmoxError, TransientError, failure

T = TypeVar("T")

# What an interrupted run may have left in flight. Downloads are long, and only staging waits for them.
WRITING_TASKS = frozenset(
    {"qmcreate", "qmclone", "qmconfig", "resize", "qmstart", "qmshutdown", "qmstop", "qmdestroy"}
    | {"imgcopy", "imgdel", "srvreload", "qmigrate", "qmmove"}
)
_ATTEMPTS = 4
_LOG_LINES = 15
_WARNING = "WARN: "
_PROGRESS_SECONDS = 30


class Task(NamedTuple):
    upid: str
    node: str
    type: str
    subject: str
    user: str

    @classmethod
    def parse(cls, upid: str) -> Task:
        fields = upid.split(":")
        return cls(upid, fields[1], fields[5], fields[6], fields[7])

    @property
    def path(self) -> str:
        return f"nodes/{self.node}/tasks/{self.upid}"


def run(api: Api, method: str, path: str, parameters: Mapping[str, object] | None = None) -> Task | None:
    """Send a write and, if it starts a task, wait for that to succeed."""
    answer = api.write(method, path, parameters)
    if not (isinstance(answer, str) and answer.startswith("UPID:")):
        return None
    task = Task.parse(answer)
    status = _wait(api, task)
    if status.startswith("WARNINGS:"):
        lines = [line.removeprefix(_WARNING) for line in _log(api, task) if line.startswith(_WARNING)]
        for line in lines or [status]:
            api.warn(f"Proxmox's task {task.type} {task.subject} on {task.node}: {line}")
    elif status != "OK":
        raise failure(f"the task {task.type} on {task.node} failed: {status}{_log_tail(api, task)}")
    return task


def settle(api: Api, nodes: Iterable[str], types: Collection[str] = WRITING_TASKS) -> None:
    """Wait for the tasks that this token has running.

    A VM has neither name nor mark until the task that creates it ends, so looking sooner could create it twice.
    """
    for node in nodes:
        for entry in api.get(f"nodes/{node}/tasks", source="active", limit=1000):
            task = Task.parse(entry["upid"])
            if task.user == api.token_id and task.type in types:
                _wait(api, task)


def persist(attempt: Callable[[], T], look_again: Callable[[], object]) -> T:
    """Repeat work that decides by what it sees, while it fails on a busy lock or a lost reply."""
    for number in range(1, _ATTEMPTS):
        try:
            return attempt()
        except TransientError:
            time.sleep(0.25 * number**2)
            look_again()
    return attempt()


def poll(api: Api, what: str, look: Callable[[], T | None], on_timeout: Callable[[], str] = str) -> T:
    """The first answer of `look` that is not None."""
    started, pause, reports = time.monotonic(), 0.1, 1
    while True:
        time.sleep(pause)
        if (answer := look()) is not None:
            return answer
        waited = time.monotonic() - started
        if waited > api.task_timeout:
            raise ProxmoxError(f"gave up after {api.task_timeout} s of waiting for {what}{on_timeout()}")
        if waited > reports * _PROGRESS_SECONDS:
            api.progress(f"still waiting for {what} ({waited:.0f} s)")
            reports += 1
        pause = min(pause * 1.5, 2)


def _wait(api: Api, task: Task) -> str:
    def exit_status() -> str | None:
        state = api.get(f"{task.path}/status")
        return str(state.get("exitstatus")) if state["status"] == "stopped" else None

    return poll(api, f"the task {task.type} on {task.node}", exit_status, lambda: _log_tail(api, task))


def _log(api: Api, task: Task) -> list[str]:
    try:
        return [line["t"] for line in api.get(f"{task.path}/log", limit=0)]
    except ProxmoxError:
        return []


def _log_tail(api: Api, task: Task) -> str:
    return "".join(f"\n  | {line}" for line in _log(api, task)[-_LOG_LINES:])
