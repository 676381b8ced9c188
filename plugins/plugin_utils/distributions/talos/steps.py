"""Talos's steps for restarts, upgrades, removals, backups and restores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ....module_utils.errors import KilnError
from ...inventory.problems import name_some
from ...inventory.specs import Role
from ...kubernetes.api import Api, describe_errors
from ...kubernetes.kubeconfig import API_PORT
from ...kubernetes.nodes import find_node, list_nodes
from ...kubernetes.volumes import refuse_to_lose
from ...model.machine import Machine
from ...nodes.waiting import NotYet, for_each
from ...operations.steps import Network, NodeState, Steps
from .bare_memory import INSTALLED
from .blueprint import DISCOVERY_ID, as_built
from .cluster import Cluster
from .configure import bring_up, pending_restart
from .effects import Effect, reminder
from .founding import bootstrap
from .images import order_installers
from .installation import BLANK_DISKS
from .node import EtcdMember, NodeApi, Running, etcd_name
from .patch import nested
from .patches import Patches
from .readiness import PROXY, adopt_versions, state_of, write_credentials
from .snapshots import facts_for
from .static_pods import await_control_plane
from .talosctl import TalosctlError
from .twins import refuse_foreign_servers
from .versions import KUBERNETES, SCHEMA, TALOS, VERSION, Pins, check_pair


class TalosSteps(Steps):
    cluster_wide = frozenset({PROXY, Effect.MANIFESTS.value})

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
        hostnames = {etcd_name(server.hostname): server.hostname for server in self.run.control_plane}
        voters = [member for member in self._ask_etcd(api.servers)[1] if not member.learner]
        return [hostnames.get(member.name, member.name or member.id) for member in voters]

    def has_cni(self) -> bool:
        return self.cluster.has_cni()

    def network(self) -> Network:
        server = next(server for server in self.run.control_plane if server.spec and server.hypervisor)
        settings = self.cluster.blueprint.current(server).settings
        # With Talos's defaults, for an adopted config that names none.
        return Network(
            API_PORT,
            settings.get("cluster.network.podSubnets") or ["10.244.0.0/16"],
            settings.get("cluster.network.serviceSubnets") or ["10.96.0.0/12"],
            settings.get("cluster.network.dnsDomain") or "cluster.local",
        )

    def diagnose(self, machine: Machine) -> str:
        return self.cluster.diagnose(machine)

    def prepare(self, verb: str, machines: Sequence[Machine]) -> None:
        blueprint = self.cluster.blueprint
        if verb == "upgrade":
            self._check_upgrade()
        _, errors = for_each("the machine configs", machines, lambda m: m.spec and blueprint.config(m.spec))
        if errors:
            raise KilnError(describe_errors(errors, "\n"))
        if verb == "upgrade" and not self.run.check_mode:
            order_installers(blueprint, [as_built(machine) for machine in machines], self._inspect(machines)[0])

    def restart(self, machine: Machine) -> None:
        self.cluster.through_reboot(machine, NodeApi.reboot)
        self._await_services(machine)

    def reboot(self, machine: Machine) -> None:
        self.restart(machine)

    def shut_down(self, machine: Machine) -> None:
        def silent() -> None:
            with suppress(TalosctlError):
                node.boot_id()
                raise NotYet("it still answers")

        # If the node cannot, its hypervisor cuts the power in the end.
        with suppress(KilnError):
            node = self.cluster.node(machine)
            node.shut_down()
            self.cluster.wait("its shutdown", silent)

    def upgrade(self, machine: Machine) -> None:
        blueprint, spec, node = self.cluster.blueprint, as_built(machine), self.cluster.node(machine)
        running = self.cluster.wait("the Talos API", node.inspect)
        target = self.wanted.talos, blueprint.schematic_id(spec, running)
        installer = Patches.of(spec).last("machine.install.image") or blueprint.installer(spec, running, target[0])
        # The installer reads the active config, and the reboot then brings in any staged one.
        installed = None if pending_restart(running) else Effect.INSTALL
        if (running.talos, running.schematic) != target or Effect.INSTALL in running.active.due:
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
        self._amend(machine, running, {**images, "machine.install.image": installer}, done=installed)
        self._await_services(machine)
        if images:
            self._await_kubelet(machine)

    def leave(self, api: Api, machine: Machine) -> None:
        if machine.role is not Role.CONTROL_PLANE:
            return
        peers = [server for server in api.servers if server.name != machine.name]

        def remove() -> None:
            peer, members = self._ask_etcd(peers)
            for member in members:
                if member.name == etcd_name(machine.hostname):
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
        if verb == "rotate":
            write_credentials(self.cluster)
        if verb != "upgrade":
            return
        servers, silent = self._inspect(self.run.control_plane)
        adopt_versions(self.run, servers)
        self.cluster = Cluster(self.run)  # A new Talos may call for a new talosctl.
        version = self.wanted.kubernetes
        # upgrade-k8s undoes the user's edits to what Talos deployed, so it runs only for a reason.
        due = any(Effect.MANIFESTS in running.active.due for running in servers.values())
        if not due and self.cluster.blueprint.pins.kubernetes == version:
            return
        # It would also take these servers along undrained, or fail on them.
        other = [
            name for name, running in servers.items() if {*running.active.kubernetes_versions.values()} != {version}
        ]
        if other or silent:
            self.run.notes.append(
                f"{PROXY} and the other manifests wait until {name_some([*other, *silent])} can be seen to run "
                f"Kubernetes {version}; run upgrade again to finish."
            )
            return
        self._upgrade_kubernetes(servers, kubelets=False, dry_run=False)
        self.run.remember(facts={KUBERNETES: version})
        with self.connect() as api:
            behind = [node.name for node in list_nodes(api).values() if node.version != version]
        if behind:
            self.run.notes.append(
                f"Behind Kubernetes {version}: {name_some(behind)}. Run upgrade again once they are up."
            )

    def snapshot(self, server: Machine, into: Path) -> None:
        self.cluster.node(server).snapshot(into, self.timeout)

    def facts_for(self, snapshot: Path) -> dict[str, str]:
        return facts_for(self.run, snapshot)

    def check_backup(self, facts: Mapping[str, str]) -> None:
        if not {TALOS, KUBERNETES, SCHEMA} <= facts.keys():
            raise KilnError("the backup is not of a Talos cluster; name another as cluster_backup")
        self.run.remember(facts=facts)  # New VMs are made before `restore`, and must get the backup's versions.

    def restore(self, snapshot: Path) -> None:
        servers = [server for server in self.run.control_plane if server.exists]

        def on_all(stage: str, work: Callable[[Machine], object]) -> None:
            if errors := for_each(stage, servers, work)[1]:
                raise KilnError(f"Nothing was restored. {describe_errors(errors)}")

        # These describe the VMs that are here now, and not those of the backup's day.
        marked = self.run.records.copies[servers[0].vm_name].facts
        self.run.remember(facts={name: marked.get(name) for name in (BLANK_DISKS, INSTALLED, DISCOVERY_ID)})
        self.run.remember(facts={SCHEMA: marked.get(SCHEMA, self.run.record.facts[SCHEMA])})
        on_all("the Talos API", self._reach)
        refuse_foreign_servers(self.cluster, servers)
        self._spare_volumes(servers)
        on_all("empty etcd members", self._empty_etcd)
        # One that was quick to reboot may have rejoined those that were slow to go down.
        on_all("empty etcd members", self._empty_etcd)
        bootstrap(self.cluster, servers[0], snapshot)
        self.run.remember(founded=True)
        had_cluster = not all(server.fresh for server in servers)
        for worker in self.run.members:
            # A kubelet registers only when it starts, and the snapshot may be older than its Node. That goes for a
            # new worker too, which had the time to join the old cluster.
            if worker.role is Role.WORKER and (had_cluster or not worker.fresh):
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
            # Finds flags and APIs in use that the new version drops: on the workers too, unless one is down.
            inspected, silent = self._inspect(self.run.members)
            self._upgrade_kubernetes(inspected, kubelets=not silent, dry_run=True)

    def _reach(self, server: Machine) -> None:
        if server.spec:
            bring_up(self.cluster, server)
        else:
            self.cluster.node(server).version()

    def _spare_volumes(self, servers: Sequence[Machine]) -> None:
        """etcd's data goes only with all of /var. Without an API server, nobody can say what else is there."""
        with self.connect() as api:
            if api.health()[0]:
                refuse_to_lose(self.run, api, [server for server in servers if not server.fresh])

    def _empty_etcd(self, server: Machine) -> None:
        if self.cluster.wait("etcd", self.cluster.node(server).has_etcd_data):
            self.cluster.through_reboot(server, NodeApi.wipe_ephemeral)

    def _install(self, machine: Machine, installer: str) -> Running:
        # Talos refuses to take one of two members down. The quorum guard has already announced that downtime.
        force = machine.role is Role.CONTROL_PLANE and len(self._ask_etcd(self.run.control_plane)[1]) == 2
        return self.cluster.through_reboot(
            machine, lambda node: node.upgrade(installer, force=force, timeout=self.timeout)
        )

    def _await_services(self, machine: Machine) -> None:
        if machine.role is Role.CONTROL_PLANE:
            await_control_plane(self.cluster, machine)

    def _await_kubelet(self, machine: Machine) -> None:
        """The old one stays healthy while the new image is pulled, so health alone would pass too early."""

        def replaced() -> None:
            node = find_node(api, machine.hostname)
            if node is None or node.version != self.wanted.kubernetes:
                raise NotYet("its kubelet is still the old one")

        with self.connect() as api:
            self.cluster.wait(f"Kubernetes {self.wanted.kubernetes}", replaced)

    def _amend(self, machine: Machine, running: Running, settings: Mapping[str, str], *, done: Effect | None) -> None:
        """Change the config that the node uses, and any that it has staged."""
        node, generator = self.cluster.node(machine), self.cluster.generator
        forget = {reminder(done): {"$patch": "delete"}} if done and done in running.active.due else None
        active = generator.patched(running.active, nested({**settings, "machine.nodeAnnotations": forget}))
        node.apply(generator.file(active.text))
        if pending_restart(running):
            # It keeps its reminders: the installer and upgrade-k8s have not seen it.
            staged = generator.patched(running.stored, nested(settings)) if settings else running.stored
            node.stage(generator.file(staged.text))

    def _inspect(self, machines: Sequence[Machine]) -> tuple[dict[str, Running], dict[str, str]]:
        existing = [machine for machine in machines if machine.exists]
        return for_each("the Talos API", existing, lambda machine: self.cluster.node(machine).inspect())

    def _upgrade_kubernetes(self, nodes: Mapping[str, Running], *, kubelets: bool, dry_run: bool) -> None:
        """Once every server has the new version, this only updates kube-proxy and Talos's other manifests."""
        servers = [server for server in self.run.control_plane if server.name in nodes]
        if not servers:
            raise KilnError("no control-plane node answers on the Talos API")
        # It deploys what the server that it is pointed at has rendered.
        source = max(servers, key=lambda server: Effect.MANIFESTS in nodes[server.name].active.due)
        versions = self.cluster.blueprint.pins.kubernetes, self.wanted.kubernetes
        self.cluster.node(source).upgrade_kubernetes(
            *versions, nodes[source.name].active.images, kubelets=kubelets, dry_run=dry_run, timeout=self.timeout
        )
        for name, running in nodes.items():
            machine = self.run.machines[name]
            if not dry_run and Effect.MANIFESTS in running.active.due:
                self._amend(machine, running, {}, done=Effect.MANIFESTS)
            elif pending_restart(running):  # Even a dry run stores the active config over a staged one.
                self.cluster.node(machine).stage(self.cluster.generator.file(running.stored.text))

    def _ask_etcd(self, servers: Sequence[Machine]) -> tuple[NodeApi, list[EtcdMember]]:
        """The first server that knows etcd's members, and those."""
        errors = {}
        for server in servers:
            try:
                node = self.cluster.node(server)
                return node, node.etcd_members()
            except KilnError as error:
                errors[server.name] = str(error)
        raise KilnError(f"no server could list etcd's members: {describe_errors(errors)}")


STEPS = TalosSteps
