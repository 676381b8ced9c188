"""The running cluster: a way to each node's API, and the waits for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ....module_utils.changes import Change
from ....module_utils.errors import KilnError
from ...inventory.specs import Role
from ...kubernetes.api import Api
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.waiting import NotYet, wait_for
from ...output import say
from .access import Access
from .blueprint import Blueprint, as_built
from .bundle import authority
from .node import InMaintenance, NodeApi, Running
from .talosconfig import new_context

T = TypeVar("T")

_POLL_INTERVAL = 2.0


@dataclass
class Progress:
    contexts: dict[object, dict[str, Any]] = field(default_factory=dict, repr=False)  # Of its talosconfig.
    inspected: dict[str, Running] = field(default_factory=dict)  # What the nodes that answered were running.
    halted: bool = False


class Cluster(Access):
    def __init__(self, run: Run) -> None:
        self.run = run
        self.blueprint = Blueprint(run)
        self.generator = self.blueprint.generator
        self.authority = authority("k8s", *self.blueprint.bundles)
        self.timeout: int = run.cluster.settings["cluster_ready_timeout"]
        progress = run.part(Progress)
        self.inspected = progress.inspected
        # The run has a certificate of its own, so it works whatever became of the state folder's.
        if (trusted := self.authority.server_ca) not in progress.contexts:
            progress.contexts[trusted] = new_context(*self.blueprint.bundles)
        super().__init__(run, self.blueprint.talosctl, progress.contexts[trusted])

    @property
    def awaited(self) -> list[Machine]:
        return [machine for machine in self.run.members if machine.awaited and not machine.error]

    def kubernetes(self) -> Api:
        return Api(self.run, self.authority.issue())

    def has_cni(self) -> bool:
        servers = [
            server for server in self.run.control_plane if server.spec and server.hypervisor and not server.leaving
        ]
        return all(self.blueprint.current(server).has_cni for server in servers[:1])

    def wait(self, stage: str, probe: Callable[[], T], timeout: float | None = None) -> T:
        """Call `probe` until it raises nothing. A node that is booting fails in many ways, all of which pass."""

        def patiently() -> T:
            try:
                return probe()
            except KilnError as error:
                raise NotYet(str(error)) from None

        patience = 0 if self.run.check_mode else self.timeout if timeout is None else timeout
        return wait_for(stage, patiently, timeout=patience, interval=_POLL_INTERVAL)

    def wait_for_api(self, machine: Machine) -> Running | None:
        """What the node runs, or None if it waits in maintenance mode."""
        node = self.node(machine)

        def inspect() -> Running | None:
            try:
                return node.inspect()
            except InMaintenance:
                return None

        return self.wait("the Talos API", inspect, as_built(machine).boot_timeout or None)

    def wait_for_etcd(self, machine: Machine) -> None:
        rebooted = False

        def healthy() -> None:
            nonlocal rebooted
            node = self.node(machine)
            etcd = node.service("etcd")
            # After half an hour without a cluster to join, etcd stops trying, and Talos's API cannot restart it.
            if etcd.gave_up_joining and not (rebooted or self.run.check_mode or node.has_etcd_data()):
                say(f"  {machine.name}: rebooting, because its etcd has given up waiting for a cluster to join")
                rebooted = True
                self.through_reboot(machine, NodeApi.reboot)
            if not etcd.healthy:
                raise NotYet(f"etcd is {etcd}")

        self.wait("etcd", healthy)

    def through_reboot(self, machine: Machine, cause: Callable[[NodeApi], None]) -> Running:
        node = self.node(machine)
        before = self.wait("the Talos API", node.boot_id)
        cause(node)

        def rebooted() -> Running:
            if node.boot_id() == before:
                raise NotYet("it has not gone down")
            return node.inspect()

        return self.wait("its reboot", rebooted)

    def diagnose(self, machine: Machine) -> str:
        """The tail of the log of the first service that is not well; empty if the node does not answer."""
        try:
            node = self.node(machine)
            etcd_is_ill = machine.role is Role.CONTROL_PLANE and not node.service("etcd").healthy
            return node.log("etcd" if etcd_is_ill else "kubelet", lines=15).strip()
        except KilnError:
            return ""

    def fail(self, errors: Mapping[str, str]) -> None:
        """Give up on these machines, and let the run go on with the others."""
        for name, error in errors.items():
            machine = self.run.machines[name]
            machine.error = f"{error}\n{self.diagnose(machine)}".strip()

    def halt(self, reason: str) -> None:
        """Do no more in this run. Unlike raising, this leaves the summary to show each failed node's console."""
        self.run.failures.append(reason)
        self.run.part(Progress).halted = True


def work_on(run: Run, work: Callable[[Cluster], Mapping[str, Sequence[Change]]]) -> Mapping[str, Sequence[Change]]:
    """A step of the role. It does nothing where no node runs, or once an earlier step has halted."""
    if run.part(Progress).halted or not any(is_due(run, machine) for machine in run.members):
        return {}
    with Cluster(run) as cluster:
        try:
            return work(cluster)
        except KilnError as error:
            cluster.halt(str(error))
            return {}


def is_due(run: Run, machine: Machine) -> bool:
    """Whether the run works on the machine, or in check mode would once it had made its VM."""
    wanted = machine.selected and machine.spec is not None and machine.spec.state == "running"
    return machine.awaited or (run.check_mode and wanted and not machine.exists)
