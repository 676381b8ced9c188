"""What the operations ask of a distribution. The order, the guards, draining and the health gate are theirs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from ...module_utils.errors import KilnError
from ..kubernetes.api import Api
from ..model.machine import Machine
from ..model.run import Run
from ..nodes import system
from ..nodes.access import recall_addresses, write_access_files
from ..providers.registry import load


@dataclass(frozen=True)
class NodeState:
    """What a node says of itself. Versions are by the variable that sets them, such as `k3s_version`."""

    error: str = ""  # Why it did not answer.
    versions: Mapping[str, str] = field(default_factory=dict)  # What it runs; none if it has not joined.
    wanted: Mapping[str, str] = field(default_factory=dict)  # What `upgrade` would take it to.
    restart: Sequence[str] = ()  # Why it needs `Steps.restart`.
    rebuild: bool = False  # It has a change that only the distribution knows to need a rebuild.
    expires: datetime | None = None  # When its own certificates end, if they do not renew themselves.

    @property
    def upgrades(self) -> dict[str, tuple[str, str]]:
        """The running and the wanted version, wherever they differ."""
        return {
            name: (now, self.wanted[name]) for name, now in self.versions.items() if self.wanted.get(name, now) != now
        }


@dataclass(frozen=True)
class Network:
    api_port: int
    pod_subnets: Sequence[str]
    service_subnets: Sequence[str]
    dns_domain: str


class Steps(ABC):
    """Found as `STEPS` in `distributions/NAME/steps.py`, and made anew for each task.

    Any step may be repeated after a killed run. A step returns once its node is back, or raises KilnError.
    """

    has_etcd = True  # False with any other datastore: there is no quorum to keep.
    cluster_wide: frozenset[str] = frozenset()  # The versions that `conclude` upgrades, with no node drained for them.

    def __init__(self, run: Run) -> None:
        self.run = run
        self.timeout: int = run.cluster.settings["cluster_ready_timeout"]

    @property
    def snapshot_of(self) -> str:
        """The database that `snapshot` copies: etcd or SQLite. Empty for one that is not the cluster's own."""
        return "etcd" if self.has_etcd else ""

    @abstractmethod
    def connect(self) -> Api:
        """An administrator's client. It must not rely on the state folder's kubeconfig."""

    @abstractmethod
    def observe(self, machines: Sequence[Machine]) -> dict[str, NodeState]:
        """Ask running members, all at once and without waiting for those that are down. Changes nothing."""

    @abstractmethod
    def etcd_members(self, api: Api) -> list[str]:
        """The hostnames of etcd's voting members."""

    @abstractmethod
    def has_cni(self) -> bool:
        """False where the user brings the CNI, so that a new node need only register."""

    @abstractmethod
    def network(self) -> Network:
        """What manifests and charts may need to know of it."""

    @abstractmethod
    def diagnose(self, machine: Machine) -> str:
        """The tail of the node's log, for an error message; empty if it cannot be had."""

    def prepare(self, verb: str, machines: Sequence[Machine]) -> None:  # noqa: B027
        """Fetch and check whatever `upgrade` or `replace` will need, before any node is touched."""

    def begin(self, verb: str) -> None:  # noqa: B027
        """Called before the first node, with the Lease held, to give all nodes what they need from then on."""

    @abstractmethod
    def restart(self, machine: Machine) -> None:
        """Make the stored configuration take effect."""

    def reboot(self, machine: Machine) -> None:
        """Of a machine that is no VM."""
        system.reboot(self.run, machine)

    @abstractmethod
    def upgrade(self, machine: Machine) -> None:
        """Take a drained node to its wanted versions. Workers of one batch are given to it in threads."""

    @abstractmethod
    def leave(self, api: Api, machine: Machine) -> None:
        """Take a drained or dead node out of etcd, for good. Its Node is deleted afterwards, if it is still there."""

    def shut_down(self, machine: Machine) -> None:  # noqa: B027
        """Called when a running node has been drained, and its hypervisor is about to stop its VM."""

    @abstractmethod
    def join(self, api: Api, machine: Machine) -> None:
        """Bring a rebuilt node into the cluster, at the versions that the cluster runs. It never founds one."""

    def note_restart(self, machine: Machine) -> None:  # noqa: B027
        """Called when a node is healthy after a turn that started it anew, whether its VM or only its services."""

    def conclude(self, verb: str) -> None:  # noqa: B027
        """Called after the last node, to do what is cluster-wide and to `run.remember` new versions."""

    @abstractmethod
    def snapshot(self, server: Machine, into: Path) -> None:
        """Fetch an etcd snapshot from a healthy server."""

    def backup_secrets(self) -> dict[str, str]:
        """What a restore needs beyond the secrets file, by the variable that gives it."""
        return {}

    def facts_in(self, snapshot: Path) -> dict[str, str]:
        """What a snapshot itself shows, for the backups whose record does not tell."""
        return {}

    @abstractmethod
    def facts_for(self, snapshot: Path) -> dict[str, str]:
        """The record's facts for a plain etcd snapshot, from the inventory. The run has secrets, perhaps new ones.

        Raises KilnError unless the token or the secrets with which the snapshot was taken are at hand.
        """

    def check_backup(self, facts: Mapping[str, str]) -> None:  # noqa: B027
        """Refuse a backup whose record, `facts`, does not fit the inventory. No VM has been touched yet."""

    @abstractmethod
    def restore(self, snapshot: Path) -> None:
        """Found the cluster anew from a snapshot, whatever the nodes hold. The record's facts are the backup's.

        Every control-plane VM is running. The distribution's role runs next, and joins the other nodes.
        """


def steps_for(run: Run) -> Steps | None:
    """None where there is no Kubernetes."""
    if run.cluster.distribution == "none":
        return None
    steps: type[Steps] = load("distributions", run.cluster.distribution, "steps")
    return steps(run)


def member_steps(run: Run) -> Steps | None:
    """None unless the members are in a cluster."""
    return steps_for(run) if run.record.founded else None


def early_steps(run: Run) -> Steps:
    """For a question before the nodes have been reached. They work on a copy, as the answers will soon be stale."""
    run = deepcopy(run)
    recall_addresses(run)
    write_access_files(run, for_user=False)
    if steps := member_steps(run):
        return steps
    raise KilnError(f"cluster {run.cluster.name} has no Kubernetes")


class ServiceRestarts(dict[str, list[str]]):
    pass


def service_restarts(run: Run) -> dict[str, list[str]]:
    """Why machines need `Steps.restart`, by name. A distribution's role fills it in; site.yml reports or rolls it."""
    return run.part(ServiceRestarts)
