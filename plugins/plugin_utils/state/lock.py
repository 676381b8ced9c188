"""The lock that keeps two changing runs off one cluster."""

from __future__ import annotations

import fcntl
import os
import subprocess
import time

from ...module_utils.errors import KilnError
from .folder import LOCK, StateFolder

# Longer than a holder takes to notice that its run has ended.
_PATIENCE = 2.0
_HOLD = 'while kill -0 "$0" 2>/dev/null; do sleep 0.2; done'


def lock_for(state: StateFolder, pid: int) -> None:
    """Lock the folder until process `pid` ends, however it ends.

    A task's process lives only as long as the task, so a small holder process keeps the lock open.
    """
    state.create()
    with (state.path / LOCK).open("a+") as file:
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                file.seek(0)
                holder = file.read().strip()
                if holder == str(pid):
                    return
                if time.monotonic() > deadline:
                    raise KilnError(
                        f"another run (process {holder}) is using {state.path}; wait for it to end"
                    ) from None
                time.sleep(0.1)
        os.fchmod(file.fileno(), 0o600)
        file.truncate(0)
        print(pid, file=file, flush=True)
        subprocess.Popen(
            ["/bin/sh", "-c", _HOLD, str(pid)],
            stdin=file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
