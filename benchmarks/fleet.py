"""Time Kiln beside its peers on one private libvirtd: N stopped VMs, then the same run again."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from sandbox.commands import SandboxError
from sandbox.hypervisor import Hypervisor
from sandbox.namespace import Namespace

from . import contenders
from .measure import Measurement, playbook, print_table
from .slow_link import far_hypervisor

BARE, KILN = "bare calls", "Kiln through sudo"
# The first of each table is the measure of the others.
NEAR: dict[str, type[contenders.Contender]] = {
    KILN: contenders.KilnThroughSudo,
    "the same, on a network whose VMs run": contenders.KilnOnABusyNetwork,
    "Kiln without sudo": contenders.Kiln,
    BARE: contenders.BareCalls,
    "kcli": contenders.Kcli,
    "community.libvirt": contenders.CommunityLibvirt,
}
FAR: dict[str, type[contenders.Contender]] = {
    "Kiln over SSH": contenders.KilnOverSsh,
    "kcli over SSH": contenders.KcliOverSsh,
}


@dataclass(frozen=True)
class Trial:
    first: Measurement
    again: Measurement | None


def trial(controller: Namespace, hypervisor: Hypervisor, name: str, count: int) -> Trial:
    vms = contenders.addresses(count)
    with tempfile.TemporaryDirectory() as folder:
        contender = (NEAR | FAR)[name](hypervisor, Path(folder), controller)
        contender.prepare()
        os.sync()
        first = contender.converge(vms)
        if missing := vms.keys() - set(hypervisor.virsh("list", "--inactive", "--name").split()):
            raise SandboxError(f"{name} left {len(missing)} VMs undefined:\n{first.output[-3000:]}")
        again = None if name == BARE else contender.converge(vms)
        contender.clean_up()
    print(f"{name}, {count} VMs: {first.seconds:.1f} s", file=sys.stderr)
    return Trial(first, again)


def median_of(trials: list[Trial]) -> Trial:
    def median(measurements: list[Measurement]) -> Measurement:
        middle = median_low(measurement.seconds for measurement in measurements)
        return next(measurement for measurement in measurements if measurement.seconds == middle)

    repeats = [trial.again for trial in trials if trial.again]
    return Trial(median([trial.first for trial in trials]), median(repeats) if repeats else None)


def report(count: int, trials: dict[str, Trial]) -> None:
    def cell(theirs: Measurement | None, kilns: Measurement | None) -> str:
        if not theirs or not kilns:
            return ""
        ratio = "" if theirs is kilns else f" (Kiln takes {kilns.seconds / theirs.seconds:.2f} of it)"
        return f"{theirs.seconds:.1f} s{ratio}"

    kiln = next(iter(trials.values()))
    rows = [[f"{count} VMs", "first run", "again", "changes reported again", "peak memory"]]
    for name, result in trials.items():
        changes = str(result.again.changes) if result.again and "PLAY RECAP" in result.again.output else ""
        times = cell(result.first, kiln.first), cell(result.again, kiln.again)
        rows.append([name, *times, changes, f"{result.first.megabytes:.0f} MB"])
    print_table(rows)


def ansible_start_up(namespace: Namespace) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.yml").write_text("[{hosts: localhost, gather_facts: false, tasks: [debug: {}]}]")
        return median_low(playbook(namespace, "empty.yml", {"all": {}}, cwd=Path(folder)).seconds for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark fleet", description=__doc__)
    parser.add_argument("--vms", type=int, nargs="+", default=[50, 200, 500], metavar="N")
    parser.add_argument("--repeat", type=int, default=1, help="report the median of so many trials")
    parser.add_argument("--kcli-up-to", type=int, default=200, metavar="N", help="skip kcli for more VMs")
    parser.add_argument("--community-up-to", type=int, default=50, metavar="N", help="likewise community.libvirt")
    parser.add_argument("--slow-link-vms", type=int, default=50, metavar="N", help="over SSH at 20 ms; 0 for none")
    options = parser.parse_args()
    limits = {"kcli": options.kcli_up_to, "community.libvirt": options.community_up_to}

    own_time = {}

    def compare(controller: Namespace, hypervisor: Hypervisor, names: list[str], count: int) -> dict[str, Trial]:
        # In rounds, so that a slow spell of the machine falls on all alike.
        rounds = [{name: trial(controller, hypervisor, name, count) for name in names} for _ in range(options.repeat)]
        trials = {name: median_of([each[name] for each in rounds]) for name in names}
        report(count, trials)
        return trials

    with Hypervisor() as hypervisor:
        hypervisor.virsh("domcapabilities")  # libvirt probes QEMU once, at nobody's expense.
        print(f"Starting ansible-playbook takes {ansible_start_up(hypervisor):.1f} s on {os.cpu_count()} cores.\n")
        for count in options.vms:
            trials = compare(hypervisor, hypervisor, [name for name in NEAR if count <= limits.get(name, count)], count)
            own_time[count] = trials[KILN].first.seconds - trials[BARE].first.seconds
    if options.slow_link_vms:
        with far_hypervisor() as (controller, hypervisor):
            hypervisor.virsh("domcapabilities")
            compare(controller, hypervisor, list(FAR), options.slow_link_vms)
    for count, seconds in own_time.items():
        growth = seconds / own_time[options.vms[0]]
        print(f"Kiln's own time, less the bare calls, for {count} VMs: {seconds:.1f} s ({growth:.1f} x)")


if __name__ == "__main__":
    main()
