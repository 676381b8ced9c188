"""Count the SSH round trips per k3s node, and time an unchanged run, on container nodes with the stand-in for k3s."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from sandbox.commands import SandboxError

from tests.integration.k3s.cluster import Cluster, on_libvirt

from .fleet import ansible_start_up
from .measure import print_table


def log_ssh_calls(cluster: Cluster) -> Path:
    """Puts an `ssh` first on the PATH that notes each command's destination, and gives the file of notes."""
    log = cluster.folder / "ssh.log"
    wrapper = cluster.write(
        "bin/ssh",
        "#!/bin/sh\n"
        "for word; do destination=$last; last=$word; done\n"
        f'echo "$destination" >>{shlex.quote(str(log))}\n'
        f'exec {shutil.which("ssh")} "$@"\n',
    )
    wrapper.chmod(0o755)
    cluster.env["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"
    return Path(log)


def run_site(cluster: Cluster, log: Path, *, unchanged: bool) -> tuple[float, Counter[str]]:
    log.write_text("")
    started = time.perf_counter()
    result = cluster.start("site").wait()
    seconds = time.perf_counter() - started
    if result.rc or (unchanged and result.changed):
        raise SandboxError(f"site.yml failed, or changed what it should not:\n{result.output}")
    return seconds, Counter(log.read_text().splitlines())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10, help="one server, and the rest agents")
    parser.add_argument("--repeat", type=int, default=3, help="how many unchanged runs to take the median of")
    options = parser.parse_args()
    agents = [f"agent-{number}" for number in range(1, options.nodes)]
    with tempfile.TemporaryDirectory() as folder, on_libvirt(Path(folder), "server-1", *agents) as cluster:
        log = log_ssh_calls(cluster)
        first = [run_site(cluster, log, unchanged=False)]
        again = [run_site(cluster, log, unchanged=True) for _ in range(options.repeat)]
        start_up = ansible_start_up(cluster.namespace)
    rows = [(f"site.yml, {options.nodes} nodes", "Time", "SSH round trips, server", "per agent")]
    for title, runs in (("first run", first), ("unchanged run", again)):
        per_agent = max(calls[agent] for _, calls in runs for agent in agents)
        server = max(calls["server-1"] for _, calls in runs)
        rows.append((title, f"{median(seconds for seconds, _ in runs):.1f} s", str(server), str(per_agent)))
    print_table(rows)
    ratio = median(seconds for seconds, _ in again) / start_up
    print(f"Starting ansible-playbook takes {start_up:.2f} s, and the unchanged run {ratio:.1f} times that.")


if __name__ == "__main__":
    main()
