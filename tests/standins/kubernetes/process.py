"""A daemon that a stand-in owns."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.standins.kubernetes.client import retry


def program(name):
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if not found:
        raise FileNotFoundError(f"{name} is not installed: run scripts/setup")
    return found


class Daemon:
    process = None
    launcher = ()

    def spawn(self, name, flags, log):
        self._log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*self.launcher, program(name), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={"GOGC": "400", "GOMAXPROCS": "2", "PATH": os.environ["PATH"]},
            )

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, attempt, timeout):
        def checked():
            if not self.running:
                raise RuntimeError(f"{type(self).__name__} ended: {self.log()[-2000:]}")
            return attempt()

        return retry(checked, timeout)

    def stop(self, patience=0):
        if self.running:
            self.process.terminate()
            try:
                self.process.wait(patience)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
