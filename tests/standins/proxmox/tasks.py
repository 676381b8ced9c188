"""Worker tasks, and the locks that they wait for."""

import contextlib
import itertools
import threading
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field

from .errors import ApiError


@dataclass
class Task:
    upid: str
    node: str
    type: str
    id: str
    user: str
    log: list = field(default_factory=list)
    warnings: int = 0
    exitstatus: str | None = None

    def warn(self, message):
        self.warnings += 1
        self.log.append(f"WARN: {message}")


class Workers:
    """Runs tasks on threads. One mutex guards the whole cluster, and a task gives it up only while it waits."""

    def __init__(self, crashes):
        self.mutex = threading.Condition()
        self.tasks = {}
        #: How long each stage of a task takes, by task type.
        self.seconds = {}
        self.default_seconds = 0.005
        self.lock_timeout = 10.0
        #: Task types that stall in mid-work while they are in this set.
        self.stalled = set()
        #: The most tasks that have written to each storage at once.
        self.peak_writers = Counter()
        self._writers = Counter()
        self._locks = set()
        self._pids = itertools.count(0x1000)
        self._crashes = crashes

    def fork(self, call, kind, subject, work, node=None):
        node = node or call.node.name
        pid = next(self._pids)
        upid = f"UPID:{node}:{pid:08X}:{pid:08X}:{int(time.time()):08X}:{kind}:{subject}:{call.token.id}:"
        task = self.tasks[upid] = Task(upid, node, kind, str(subject), call.token.id)
        threading.Thread(target=self._run, args=(task, work), daemon=True).start()
        return upid

    def _run(self, task, work):
        with self.mutex:
            try:
                self._wait(self.default_seconds)
                work(task)
                status = f"WARNINGS: {task.warnings}" if task.warnings else "OK"
                task.log.append(f"TASK {status}")
            except ApiError as error:
                status = " ".join([error.message, *(f"{key}: {text}" for key, text in (error.errors or {}).items())])
                task.log.append(f"TASK ERROR: {status}")
            except Exception:
                self._crashes.append(traceback.format_exc())
                status = f"the simulator crashed: {self._crashes[-1]}"
            task.exitstatus = status
            self.mutex.notify_all()

    def _wait(self, seconds):
        self.mutex.wait_for(lambda: False, seconds)

    def spend_time(self, task, storages=()):
        """Let other requests see the work half done."""
        self._writers.update(storages)
        self.peak_writers |= self._writers
        self._wait(self.seconds.get(task.type, self.default_seconds))
        self.mutex.wait_for(lambda: task.type not in self.stalled)
        self._writers.subtract(storages)

    @contextlib.contextmanager
    def vm_lock(self, vmid):
        if not self.mutex.wait_for(lambda: vmid not in self._locks, self.lock_timeout):
            raise ApiError(f"can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout")
        self._locks.add(vmid)
        try:
            yield
        finally:
            self._locks.discard(vmid)
            self.mutex.notify_all()

    @contextlib.contextmanager
    def unlocked(self):
        self.mutex.release()
        try:
            yield
        finally:
            self.mutex.acquire()

    def active(self):
        return [task for task in self.tasks.values() if task.exitstatus is None]
