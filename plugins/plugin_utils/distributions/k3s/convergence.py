"""Brings all selected members of a founded cluster to what the inventory wants, restarting none that serves."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....module_utils.changes import Change, creation, deletion
from ....module_utils.errors import KilnError
from ...inventory.problems import name_some
from ...inventory.specs import Role
from ...kubernetes.api import Api
from ...kubernetes.nodes import Node, heartbeats, list_nodes, wait_for_nodes
from ...model.machine import Machine
from ...nodes.waiting import for_each, wait_for
from ...operations.quorum import Quorum
from ...operations.steps import service_restarts
from . import datastore, endpoint, identity, membership, releases, sqlite
from .fleet import is_wanted
from .shell import Shell
from .steps import K3sSteps


class Convergence:
    """A node that fails is reported in `run.failures` and left out of the later stages."""

    def __init__(self, steps: K3sSteps) -> None:
        self.steps = steps
        self.run, self.fleet, self.installer = steps.run, steps.fleet, steps.installer
        self.changes = self.installer.changes
        self.nodes = [machine for machine in self.run.members if machine.awaited and not machine.error]
        self.ready: list[Machine] = []
        self.vip_url: str | None = None

    @property
    def servers(self) -> list[Machine]:
        return [machine for machine in self.nodes if machine.role is Role.CONTROL_PLANE]

    def converge(self) -> None:
        if self.run.check_mode:
            self._predict_new_nodes()
        if not self.nodes or not self.run.record.founded:
            return
        if not any(server.running for server in self.run.control_plane):
            self.run.notes.append("No control-plane node is running, so k3s was left as it is.")
            return
        self._look()
        self.authority, self.version = self.fleet.authority, self.fleet.version
        self.fleet.check_encryption()
        idle = [machine for machine in self.nodes if not self._serves(machine)]
        # All together, because none comes up without a quorum.
        self._each("starting servers", [m for m in self.servers if m in idle and self.fleet.has_joined(m)], self._bring)
        if self.run.check_mode and not any(map(self._serves, self.fleet.holders)):
            return
        sqlite.note_move(self.installer)
        self.steps.has_etcd = datastore.has_etcd(self.run)
        with self.fleet.connect() as api:
            self._wait_for_api(api)
            if not self.run.check_mode:
                membership.forget_passwords(self.fleet, api, self.nodes)
            self._converge_members(api, idle)
        self._report_versions()

    def _converge_members(self, api: Api, idle: list[Machine]) -> None:
        before = heartbeats(api) if idle else {}
        self._join_servers(api)
        self._each("configuring servers", self.servers, self._bring)
        self._find_vip(api)
        self._each("joining agents", [machine for machine in self.nodes if machine.role is Role.WORKER], self._bring)
        if endpoint.write_kubeconfig(self.fleet, self.ready, self.vip_url):
            self.changes[self.run.cluster.name].append(Change("kubeconfig", "absent or stale", "current"))
        registered = list_nodes(api)
        if not self.run.check_mode:
            lost = [machine for machine in self.nodes if machine not in idle and machine.hostname not in registered]
            self._each("registering nodes", [m for m in lost if m.role is Role.WORKER], self._register)
            since = {machine.hostname: before.get(machine.hostname, "") for machine in idle}
            registered = self._wait_for_nodes(api, since)
        present = [machine for machine in self.nodes if machine.hostname in registered]
        self._each("labelling nodes", present, lambda m: self.installer.label(api, m, registered[m.hostname]))

    def _predict_new_nodes(self) -> None:
        for machine in filter(is_wanted, self.run.members):
            if not machine.exists or not self.run.record.founded:
                self.changes[machine.name].append(creation("k3s", "installed and started"))

    def _look(self) -> None:
        servers = [m for m in self.fleet.existing_servers if m not in self.nodes]
        self.fleet.look([*self.nodes, *servers])
        self._drop({m.name: self.fleet.errors[m.name] for m in self.nodes if m.name in self.fleet.errors})

    def _serves(self, machine: Machine) -> bool:
        return self.fleet.has_joined(machine) and self.fleet.seen[machine.name].active

    def _bring(self, machine: Machine) -> None:
        url = membership.join_url(self.fleet, machine, self.ready, self.vip_url)
        self.installer.converge(machine, version=self.version, server_url=url, server_ca=self.authority.server_ca)

    def _wait_for_api(self, api: Api) -> None:
        try:
            self.ready = api.wait_until_ready(self.steps.timeout)
        except KilnError as error:
            advice = "If most servers are gone for good, use restore."
            raise KilnError(f"{error}\n{advice}\n{self.steps.diagnose(self.fleet.holders[0])}") from None

    def _join_servers(self, api: Api) -> None:
        """One at a time, as etcd takes them. First go the members that they were before they lost their data."""
        new = [server for server in self.servers if not self.fleet.has_joined(server)]
        if not new:
            return
        self._each("comparing settings", new, self.fleet.check_admission)
        # After a restore a server has a Node, with its labels and taints, but no member that would be in its way.
        former = self.fleet.etcd_members(api, learners=True) if self.steps.has_etcd else []
        registered = list_nodes(api)
        for server in new:
            if server in self.nodes and server.hostname in registered and server.hostname in former:
                self._each("removing a former member", [server], lambda lost: self._forget(api, lost))
        for server in new:
            if server in self.nodes:
                self._each(f"joining {server.name}", [server], lambda joiner: self._join(api, joiner))
            if server not in self.nodes:
                waiting = [other for other in self.servers if other in new and other not in self.ready]
                self._drop({other.name: f"not joined, since {server.name} could not" for other in waiting})

    def _forget(self, api: Api, server: Machine) -> None:
        Quorum.observe(self.run, self.steps, api).allow_removal(server.hostname)
        self.changes[server.name].append(deletion("its former Node and etcd member"))
        if not self.run.check_mode:
            membership.forget(self.fleet, api, server)

    def _join(self, api: Api, server: Machine) -> None:
        quorum = Quorum.observe(self.run, self.steps, api).without(server.hostname)
        if self.steps.has_etcd and quorum.down and not self.run.check_mode:
            raise KilnError(f"etcd takes no new member while one is down: {quorum.describe_down(server.hostname)}")
        self._bring(server)
        if not self.run.check_mode:
            wait_for(f"the API of {server.name}", lambda: api.check_ready(server), timeout=self.steps.timeout)
            api.servers = [*(other for other in api.servers if other is not server), server]
            self.ready.append(server)

    def _find_vip(self, api: Api) -> None:
        """A VIP that is new to a running cluster is not in its certificates until the servers have restarted."""
        restarts = service_restarts(self.run)
        if self.run.check_mode or not self.servers or any(restarts.get(server.name) for server in self.servers):
            self.vip_url = endpoint.answering_vip(self.fleet, api, timeout=0)
            return
        try:
            self.vip_url = endpoint.wait_for_vip(self.fleet, api, self.steps.timeout)
        except KilnError as error:
            self.run.failures.append(f"cluster_vip: {error}. See: kubectl -n kube-system logs daemonset/kube-vip")

    def _register(self, machine: Machine) -> None:
        """A kubelet whose Node was deleted registers again only when it starts."""
        self.changes[machine.name].append(creation("Node"))
        Shell(self.run, machine).restart()

    def _wait_for_nodes(self, api: Api, since: dict[str, str]) -> dict[str, Node]:
        registered, errors = wait_for_nodes(
            api, self.nodes, ready=self.steps.has_cni(), timeout=self.steps.timeout, since=since
        )
        self._drop({name: f"{why}\n{self.steps.diagnose(self.run.machines[name])}" for name, why in errors.items()})
        return registered

    def _report_versions(self) -> None:
        if len(self.fleet.holders) == len(self.fleet.existing_servers):
            self.run.remember(facts={identity.VERSION: self.version})
        wanted = releases.inventory_version(self.run) or self.version
        versions = {m.name: self.fleet.seen[m.name].version for m in self.nodes if self.fleet.has_joined(m)}
        for version in sorted(set(versions.values()) - {wanted}):
            names = name_some(name for name in versions if versions[name] == version)
            self.run.notes.append(f"{names}: k3s_version: {version} -> {wanted}; run kiln.cluster.upgrade")

    def _each(self, stage: str, machines: Sequence[Machine], work: Callable[[Machine], None]) -> None:
        self._drop(for_each(stage, machines, work)[1])

    def _drop(self, errors: dict[str, str]) -> None:
        self.run.failures += [f"{name}: k3s: {error}" for name, error in errors.items()]
        self.nodes = [machine for machine in self.nodes if machine.name not in errors]
