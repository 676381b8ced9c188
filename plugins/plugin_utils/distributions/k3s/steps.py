"""k3s's part in the operations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ....module_utils.errors import KilnError
from ...inventory.problems import Problems
from ...inventory.specs import Role, Subject
from ...kubernetes.api import Api, describe_errors
from ...kubernetes.nodes import wait_for_nodes
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.waiting import for_each
from ...operations.steps import Network, NodeState, Steps
from ...operations.versions import version_key
from ...state.secrets import FIRST
from . import config, datastore, encryption, identity, kept, membership, releases, sqlite
from .endpoint import answering_vip, write_kubeconfig
from .fleet import Fleet
from .identity import VERSION
from .installer import Installer, spec_of
from .shell import Shell

# etcd 3.6, which came with v1.34, takes over safely only from 3.5.26 or later.
_BEFORE_ETCD_3_6 = "v1.33.7+k3s3"
_WITH_ETCD_3_6 = "v1.34.0-rc0"
_VIP_FAILOVER = 30


class K3sSteps(Steps):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.has_etcd = datastore.has_etcd(run)
        self.fleet = Fleet(run)
        self.installer = Installer(self.fleet)

    @property
    def snapshot_of(self) -> str:
        return {datastore.ETCD: "etcd", datastore.SQLITE: "SQLite"}.get(datastore.in_use(self.run), "")

    def connect(self) -> Api:
        return self.fleet.connect()

    def observe(self, machines: Sequence[Machine]) -> dict[str, NodeState]:
        self.fleet.look(machines)
        wanted = self._wanted_version()
        return {machine.name: self._state(machine, wanted) for machine in machines}

    def etcd_members(self, api: Api) -> list[str]:
        return self.fleet.etcd_members(api)

    def has_cni(self) -> bool:
        return config.has_cni(self.run.inventory)

    def network(self) -> Network:
        fixed = config.fixed_settings(config.cluster_config(self.run.inventory))
        pods, services = fixed["cluster-cidr"].split(","), fixed["service-cidr"].split(",")
        return Network(config.api_port(self.run.inventory), pods, services, fixed["cluster-domain"])

    def diagnose(self, machine: Machine) -> str:
        return Shell(self.run, machine).journal()

    def prepare(self, verb: str, machines: Sequence[Machine]) -> None:
        self._refuse_contradictions(self.run.record.facts, "the inventory does not fit the cluster")
        self.fleet.check_encryption()
        for machine in machines if verb == "replace" else ():
            if machine.role is Role.CONTROL_PLANE:
                self.fleet.check_admission(machine)
        running = self.fleet.version
        version = self._wanted_version() if verb == "upgrade" else running
        skips_etcd_bridge = (
            version_key(running) < version_key(_BEFORE_ETCD_3_6) < version_key(_WITH_ETCD_3_6) <= version_key(version)
        )
        if self.has_etcd and skips_etcd_bridge:
            raise KilnError(f"k3s_version: etcd in {version} cannot follow {running}; go to {_BEFORE_ETCD_3_6} first")
        for machine in () if self.run.check_mode else machines:
            releases.fetch_release(self.run, spec_of(machine), version, machine.arch)
            self.installer.binary(machine, version)

    def begin(self, verb: str) -> None:
        """The first upgraded server updates CoreDNS and the like, whose pods may land on any node, selected or not."""
        if verb != "upgrade":
            return
        running = [machine for machine in self.run.members if machine.running and machine.spec and not machine.leaving]
        nodes = [m for m in running if spec_of(m).settings["k3s_airgap"] or spec_of(m).settings["k3s_images"]]
        self.fleet.look(nodes)
        version, answering = self._wanted_version(), [m for m in nodes if m.name in self.fleet.seen]
        if errors := for_each("copying images", answering, lambda m: self.installer.add_images(m, version))[1]:
            raise KilnError(f"No node was upgraded. {describe_errors(errors)}")

    def note_restart(self, machine: Machine) -> None:
        if machine.role is Role.WORKER:
            self.installer.note_restart(machine)

    def restart(self, machine: Machine) -> None:
        if machine.role is Role.CONTROL_PLANE and datastore.is_moving(self.run):
            sqlite.move_to_etcd(self.installer, machine)
            self.has_etcd = True
        else:
            Shell(self.run, machine).restart()

    def upgrade(self, machine: Machine) -> None:
        self.installer.change_version(machine, self._wanted_version())
        Shell(self.run, machine).restart()
        self.fleet.look_at(machine)

    def leave(self, api: Api, machine: Machine) -> None:
        membership.remove(self.fleet, api, machine)

    def join(self, api: Api, machine: Machine) -> None:
        self.fleet.look_at(machine)
        ready = api.wait_until_ready(self.timeout)
        url = membership.join_url(self.fleet, machine, ready, answering_vip(self.fleet, api, timeout=0))
        server_ca = self.fleet.authority.server_ca
        self.installer.converge(machine, version=self.fleet.version, server_url=url, server_ca=server_ca)
        # Before the next node's pods come looking for a place. If it has not registered, the health gate says so.
        registered, _ = wait_for_nodes(api, [machine], ready=False, timeout=self.timeout)
        if machine.hostname in registered:
            self.installer.label(api, machine, registered[machine.hostname])

    def conclude(self, verb: str) -> None:
        if verb == "upgrade":
            self.run.remember(facts={VERSION: self.fleet.version})
        else:
            if verb == "rotate" and (rotating := self.run.record.rotating):
                self.run.remember(facts={identity.ROTATED: rotating.id})
            # A rebuilt server may have a new address, and restarted ones a new VIP in their certificates.
            with self.connect() as api:
                ready = api.wait_until_ready(self.timeout)
                write_kubeconfig(self.fleet, ready, answering_vip(self.fleet, api, _VIP_FAILOVER))

    def snapshot(self, server: Machine, into: Path) -> None:
        seen = self.fleet.look_at(server)
        sqlite.note_move(self.installer)
        has_key = str(seen.paths.encryption_key in seen.existing).lower()
        self.run.remember(facts={VERSION: self.fleet.version, encryption.KEY: has_key})
        if (generation := identity.generations(self.run)[0]) != FIRST or identity.SEALED_WITH in self.run.record.facts:
            self.run.remember(facts={identity.SEALED_WITH: generation})
        if datastore.has_etcd(self.run):
            Shell(self.run, server).save_snapshot(seen.binary, into)
        else:
            sqlite.save_snapshot(Shell(self.run, server), into)

    def backup_secrets(self) -> dict[str, str]:
        return {identity.TOKEN: identity.server_password(self.run, FIRST)}

    def facts_in(self, snapshot: Path) -> dict[str, str]:
        return {encryption.KEY: "true"} if encryption.is_used_in(snapshot) else {}

    def facts_for(self, snapshot: Path) -> dict[str, str]:
        """The secrets get the snapshot's own agent token, as k3s does not start with another."""
        from .installation import read_passwords
        from .snapshot import read_contents

        contents = read_contents(snapshot)
        if not contents.sealed:
            raise KilnError("cluster_backup: the snapshot has no keys of k3s, so it is not of k3s; choose another")
        for generation in self.run.secrets.all_generations(Subject.TOKENS):
            if files := contents.bootstrap(password := identity.server_password(self.run, generation)):
                break
        else:
            raise KilnError(
                f"{identity.TOKEN}: the snapshot was taken with another token than this inventory and its secrets "
                "have; set it to what server/token held, in k3s's data folder on any server of that cluster"
            )
        if generation == FIRST:
            passwords = read_passwords(files["PasswdFile"]) | {"server": password}
            identity.keep_cluster(self.run, passwords, files["ServerCA"])
        return {
            **({} if generation == FIRST else {identity.SEALED_WITH: generation}),
            **identity.facts_of(self.run, config.fixed_settings(config.cluster_config(self.run.inventory))),
            VERSION: contents.version or releases.founding_version(self.run),
            encryption.KEY: str(bool(files.get("EncryptionConfig"))).lower(),
            identity.OLD_PASSWORDS: "true",
        }

    def check_backup(self, facts: Mapping[str, str]) -> None:
        encryption.check_backup(self.run.inventory, facts.get(encryption.KEY))
        self._refuse_contradictions(
            facts, "the inventory does not fit the backup, which has its token in variables.yml"
        )
        kept.check(self.run, problems := Problems())
        problems.raise_any()
        given = any(node.settings["k3s_binary"] for node in self.run.inventory.members)
        if given and releases.inventory_version(self.run) != facts[VERSION]:
            raise KilnError(f"k3s_binary: the backup was taken at {facts[VERSION]}; give that version's binary")

    def restore(self, snapshot: Path) -> None:
        """Every node stops before the first server is reset, so that nothing of the old cluster meets the new."""
        version = self.run.record.facts[VERSION]
        self._go_back_to_its_keys()
        self.fleet.look([machine for machine in self.run.members if machine.running])
        silent = {
            name: why for name, why in self.fleet.errors.items() if self.run.machines[name].role is Role.CONTROL_PLANE
        }
        if silent:
            raise KilnError(f"restore needs every server to answer: {describe_errors(silent)}")
        answering = [machine for machine in self.run.members if machine.name in self.fleet.seen]
        staying = [machine for machine in answering if machine.awaited]
        for machine in staying:
            releases.fetch_release(self.run, spec_of(machine), version, machine.arch)

        def clear(machine: Machine) -> None:
            Shell(self.run, machine).set_data_aside()
            self.fleet.look_at(machine)

        if errors := for_each("stopping k3s", answering, clear)[1]:
            raise KilnError(describe_errors(errors))
        first = staying[0]
        if self.has_etcd:
            self.installer.configure(first, version=version, server_url=None, server_ca=None, start=False)
            Shell(self.run, first).reset_from(self.fleet.seen[first.name].binary, snapshot)
        else:
            Shell(self.run, first).put_sqlite(snapshot)
            self.installer.converge(first, version=version, server_url=None, server_ca=None)

    def _go_back_to_its_keys(self) -> None:
        """The tokens, the CAs and the encryption key are in the snapshot."""
        run, facts = self.run, self.run.record.facts
        sealed_with, marks = facts.get(identity.SEALED_WITH, FIRST), run.records.copies.values()
        rotations = {mark.facts[identity.ROTATED] for mark in marks if identity.ROTATED in mark.facts}
        if sealed_with != identity.generations(run)[0] or rotations - {facts.get(identity.ROTATED)}:
            run.notes.append("The backup may be older than a rotation: its tokens, CAs and key hold again. Run rotate.")
        run.put_in_force(Subject.TOKENS, sealed_with)

    def _refuse_contradictions(self, facts: Mapping[str, str], heading: str) -> None:
        if refusals := identity.refusals(self.run, facts):
            raise KilnError("\n- ".join([f"{heading}:", *(f"{variable}: {why}" for variable, why in refusals)]))

    def _wanted_version(self) -> str:
        return releases.inventory_version(self.run) or self.fleet.version

    def _state(self, machine: Machine, wanted: str) -> NodeState:
        seen = self.fleet.seen.get(machine.name)
        if seen is None or not self.fleet.has_joined(machine):
            return NodeState(error=self.fleet.errors.get(machine.name, ""))
        files, held = self.installer.files(machine, machine.spec) if machine.spec else ({}, None)
        files = {**seen.files, **files}
        return NodeState(
            versions={VERSION: seen.version},
            wanted={VERSION: wanted},
            restart=[*seen.restart_reasons(files), *self.installer.outdated(files)] if seen.active else [],
            rebuild=bool(held and held.change),
            expires=seen.expires,
        )


STEPS = K3sSteps
