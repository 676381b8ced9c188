"""Talos's steps for restarts, upgrades, removals, backups and restores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ....module_utils.errors import KilnError
from ...inventory.problems import name_some
from ...inventory.specs import Role
from ...kubernetes.api import Api, describe_errors
from ...kubernetes.nodes import find_node
from ...nodes.waiting import NotYet, for_each
from ...operations.steps import NodeState, Steps
from ...run import Machine
from .blueprint import as_built, schematic_of
from .cluster import Cluster
from .configure import bring_up
from .founding import bootstrap
from .node import EtcdMember, Node, Running
from .patch import nested
from .readiness import MANIFESTS, adopt_versions, state_of
from .versions import KUBERNETES, SCHEMA, TALOS, VERSION, Pins, check_pair


class TalosSteps(Steps):
    cluster_wide = frozenset({MANIFESTS})

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.run)

    @property
    def wanted(self) -> Pins:
        return self.cluster.blueprint.wanted

    def connect(self) -> Api:
        return self.cluster.kubernetes()

    def observe(self, machines: Sequence[Machine]) -> dict[str, NodeState]:
        found, errors = for_each("the Talos API", machines, lambda machine: self.cluster.node(machine).inspect())
        states = {name: state_of(self.cluster.blueprint, self.run.machines[name], found[name]) for name in found}
        return states | {name: NodeState(error=error) for name, error in errors.items()}

    def etcd_members(self, api: Api) -> list[str]:
        hostnames = {_etcd_name(server): server.hostname for server in self.run.control_plane}
        voters = [member for member in self._ask_etcd(api.servers)[1] if not member.learner]
        return [hostnames.get(member.name, member.name or member.id) for member in voters]

    def has_cni(self) -> bool:
        return self.cluster.has_cni()

    def diagnose(self, machine: Machine) -> str:
        return self.cluster.diagnose(machine)

    def prepare(self, verb: str, machines: Sequence[Machine]) -> None:
        blueprint, specs = self.cluster.blueprint, [machine.spec for machine in machines if machine.spec]
        if verb == "upgrade":
            self._check_upgrade()
        _, errors = for_each("the machine configs", machines, lambda m: m.spec and blueprint.config(m.spec))
        if errors:
            raise KilnError(describe_errors(errors, "\n"))
        for schematic in {schematic_of(spec) for spec in specs if not self.run.check_mode}:
            blueprint.factory.register(schematic)

    def restart(self, machine: Machine) -> None:
        self.cluster.through_reboot(machine, Node.reboot)
        self._await_services(machine)

    def upgrade(self, machine: Machine) -> None:
        blueprint, spec, node = self.cluster.blueprint, as_built(machine), self.cluster.node(machine)
        running = self.cluster.wait("the Talos API", node.inspect)
        target = self.wanted.talos, blueprint.schematic_id(spec, running)
        installer = blueprint.config(spec, replace(running, talos=self.wanted.talos)).installer
        if (running.talos, running.schematic) != target:
            running = self._install(machine, installer)
            if (running.talos, running.schematic) != target:
                raise KilnError(
                    f"it came back with Talos {running.talos} and schematic {running.schematic[:8]}: either "
                    f"{installer} did not boot and Talos rolled back, or a patch sets machine.install.image"
                )
        images = {
            f"{section}.image": VERSION.sub(self.wanted.kubernetes, image.partition("@")[0])
            for section, image in running.active.images.items()
            if running.active.kubernetes_versions.get(section) != self.wanted.kubernetes
        }
        generator, patch = self.cluster.generator, nested({**images, "machine.install.image": installer})
        node.apply(generator.file(generator.patched(running.active, patch).text))
        if running.stored.settings != running.active.settings:
            node.stage(generator.file(generator.patched(running.stored, patch).text))
        self._await_services(machine)
        self._await_kubernetes_version(machine, images)

    def leave(self, api: Api, machine: Machine) -> None:
        if machine.role is not Role.CONTROL_PLANE:
            return
        peers = [server for server in api.servers if server.name != machine.name]

        def remove() -> None:
            peer, members = self._ask_etcd(peers)
            for member in members:
                if member.name == _etcd_name(machine):
                    try:
                        # Leaving also stops its etcd and frees the VIP, but takes a node that is well.
                        if not self.cluster.node(machine).service("etcd").healthy:
                            raise NotYet("its etcd is not healthy")
                        self.cluster.node(machine).leave_etcd(self.timeout)
                    except KilnError:
                        peer.remove_etcd_member(member)

        self.cluster.wait("its removal from etcd", remove)

    def join(self, api: Api, machine: Machine) -> None:
        bring_up(self.cluster, machine)
        self._await_services(machine)

    def conclude(self, verb: str) -> None:
        if verb != "upgrade":
            return
        members = [machine for machine in self.run.members if machine.exists]
        inspected, errors = for_each("the Talos API", members, lambda machine: self.cluster.node(machine).inspect())
        before = self.cluster.blueprint.pins
        adopt_versions(self.run, inspected)
        if before == self.wanted:
            return
        self.cluster = Cluster(self.run)  # A new Talos may call for a new talosctl.
        behind = [name for name, running in inspected.items() if running.kubernetes != self.wanted.kubernetes]
        # upgrade-k8s would take these nodes along undrained, or fail on them.
        if not behind and not errors:
            self._upgrade_kubernetes(dry_run=False)
            self.run.remember(facts={KUBERNETES: self.wanted.kubernetes})
        elif self.cluster.blueprint.pins.kubernetes != self.wanted.kubernetes:
            self.run.notes.append(
                f"{MANIFESTS} waits for {name_some([*behind, *errors])}; run upgrade again to finish."
            )

    def snapshot(self, server: Machine, into: Path) -> None:
        self.cluster.node(server).snapshot(into, self.timeout)

    def check_backup(self, facts: Mapping[str, str]) -> None:
        if not {TALOS, KUBERNETES, SCHEMA} <= facts.keys():
            raise KilnError("the backup is not of a Talos cluster; name another as cluster_backup")
        self.run.remember(facts=facts)  # New VMs are made before `restore`, and must get the backup's versions.

    def restore(self, snapshot: Path) -> None:
        servers = [server for server in self.run.control_plane if server.exists]

        def on_all(stage: str, work: Callable[[Machine], object]) -> None:
            if errors := for_each(stage, servers, work)[1]:
                raise KilnError(f"Nothing was restored. {describe_errors(errors)}")

        on_all("the Talos API", self._reach)
        on_all("empty etcd members", self._empty_etcd)
        # One that was quick to reboot may have rejoined those that were slow to go down.
        on_all("empty etcd members", self._empty_etcd)
        bootstrap(self.cluster, servers[0], snapshot)
        self.run.remember(founded=True)
        for worker in self.run.members:
            # A kubelet registers only when it starts, and the snapshot may be older than its Node.
            if worker.role is Role.WORKER and not worker.fresh:
                with suppress(KilnError):  # The role waits for each worker, and reports those that are down.
                    self.cluster.node(worker).restart_kubelet()

    def _check_upgrade(self) -> None:
        pins = self.cluster.blueprint.pins
        try:
            check_pair(self.wanted.talos, self.wanted.kubernetes)
            check_pair(self.wanted.talos, pins.kubernetes)  # A node gets its new Talos first.
        except KilnError as error:
            raise KilnError(f"{KUBERNETES}: {error}. Upgrade Kubernetes first, if it is too old.") from None
        # Even a dry run rewrites the servers' configs, and this talosctl knows only this Talos's Kubernetes versions.
        if pins.kubernetes != self.wanted.kubernetes and pins.talos == self.wanted.talos and not self.run.check_mode:
            self._upgrade_kubernetes(dry_run=True)  # Finds flags and APIs in use that the new version drops.

    def _reach(self, server: Machine) -> None:
        if server.spec:
            bring_up(self.cluster, server)
        else:
            self.cluster.node(server).version()

    def _empty_etcd(self, server: Machine) -> None:
        if self.cluster.wait("etcd", self.cluster.node(server).has_etcd_data):
            self.cluster.through_reboot(server, Node.wipe_ephemeral)

    def _install(self, machine: Machine, installer: str) -> Running:
        # Talos refuses to take one of two members down. The quorum guard has already announced that downtime.
        force = machine.role is Role.CONTROL_PLANE and len(self._ask_etcd(self.run.control_plane)[1]) == 2
        return self.cluster.through_reboot(
            machine, lambda node: node.upgrade(installer, force=force, timeout=self.timeout)
        )

    def _await_services(self, machine: Machine) -> None:
        if machine.role is Role.CONTROL_PLANE:
            self.cluster.wait_for_etcd(machine)

    def _await_kubernetes_version(self, machine: Machine, images: Mapping[str, str]) -> None:
        """The old processes stay healthy while the new images are pulled, so health alone would pass too early."""
        if not images:
            return

        def replaced() -> None:
            node = find_node(api, machine.hostname)
            if node is None or node.version != self.wanted.kubernetes:
                raise NotYet("its kubelet is still the old one")
            if "cluster.apiServer.image" in images:
                pod = api.get(f"/api/v1/namespaces/kube-system/pods/kube-apiserver-{machine.hostname}")
                if pod["spec"]["containers"][0]["image"] != images["cluster.apiServer.image"]:
                    raise NotYet("its API server is still the old one")

        with self.connect() as api:
            self.cluster.wait(f"Kubernetes {self.wanted.kubernetes}", replaced)

    def _upgrade_kubernetes(self, *, dry_run: bool) -> None:
        """Once every node has the new version, this only updates kube-proxy and Talos's other manifests."""
        node = self._ask_etcd(self.run.control_plane)[0]
        node.upgrade_kubernetes(
            self.cluster.blueprint.pins.kubernetes, self.wanted.kubernetes, dry_run=dry_run, timeout=self.timeout
        )

    def _ask_etcd(self, servers: Sequence[Machine]) -> tuple[Node, list[EtcdMember]]:
        """The first server that knows etcd's members, and those."""
        errors = {}
        for server in servers:
            try:
                node = self.cluster.node(server)
                return node, node.etcd_members()
            except KilnError as error:
                errors[server.name] = str(error)
        raise KilnError(f"no server could list etcd's members: {describe_errors(errors)}")


def _etcd_name(server: Machine) -> str:
    return server.hostname.partition(".")[0]


STEPS = TalosSteps
