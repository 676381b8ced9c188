"""k3s's own procedures for its tokens, its encryption key, its certificates and its CAs."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from ....module_utils.errors import KilnError
from ...inventory.specs import Role, Subject
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.waiting import NotYet, wait_for
from ...operations.passes import Pass, Rotator, Trust, on_all
from . import authorities, datastore, encryption, identity, layout
from .authorities import Chain
from .config import cluster_config, enabled
from .files import join_file
from .fleet import Fleet
from .installation import write_passwords
from .installer import spec_of
from .shell import Shell


class K3sRotator(Rotator):
    stored = frozenset({Subject.TOKENS})

    def __init__(self, run: Run, rotation: str) -> None:
        super().__init__(run, rotation)
        self.fleet = Fleet(run)
        self.timeout: int = run.cluster.settings["cluster_ready_timeout"]

    @property
    def servers(self) -> list[Machine]:
        return [machine for machine in self.machines if machine.role is Role.CONTROL_PLANE]

    def why_not(self, subject: Subject) -> str:
        if datastore.is_moving(self.run):
            return "the move from SQLite to etcd must come first"
        if subject is Subject.ENCRYPTION_KEY and not enabled(cluster_config(self.run.inventory), encryption.KEY):
            return f"k3s_config has no {encryption.KEY}"
        if subject is Subject.ENCRYPTION_KEY and not _is_settled(self._encryption()):
            return "the servers differ in their keys; end what `k3s secrets-encrypt` began, and restart them"
        if subject is Subject.AUTHORITIES and any(chain.is_custom for chain in self._chains(self._first()).values()):
            return "the cluster has CAs of your own, which only you can replace, with `k3s certificate rotate-ca`"
        return ""

    def passes(self, subject: Subject) -> list[Pass]:
        def restarts(step: int, give: Callable[[Machine], None], *, agents: bool = True) -> dict[str, Any]:
            stamp = f"{self.rotation} {subject} {step}\n"
            return {"lacking": partial(self._lacking, stamp, agents), "give": partial(self._give, stamp, give)}

        return {
            Subject.ENCRYPTION_KEY: [
                Pass(subject, "encrypt every Secret with a new key", act=self._reencrypt),
                Pass(subject, "restart k3s on the servers", **restarts(1, self._restart, agents=False)),
            ],
            Subject.TOKENS: [
                Pass(subject, "seal the cluster's keys with the new token", Trust.ACCEPTED, self._seal),
                Pass(subject, "restart k3s with the new tokens", Trust.IN_FORCE, **restarts(1, self._restart)),
            ],
            Subject.AUTHORITIES: [
                Pass(subject, "sign with new CAs", act=self._add_authorities, **restarts(1, self._renew_unpinned)),
                Pass(subject, "distrust the old CAs", act=self._drop_authorities, **restarts(2, self._renew_unpinned)),
                Pass(subject, "pin the new CA in the tokens", act=self._write_joins),
            ],
            Subject.CERTIFICATES: [Pass(subject, "renew the certificates and their keys", **restarts(1, self._renew))],
        }[subject]

    def _look(self, machines: list[Machine]) -> None:
        on_all("asking the nodes", machines, self.fleet.look_at)

    def _first(self) -> Machine:
        self.fleet.look_at(self.servers[0])
        return self.servers[0]

    def _lacking(self, stamp: str, agents: bool) -> list[Machine]:
        self._look(machines := self.machines if agents else self.servers)
        return [machine for machine in machines if self.fleet.seen[machine.name].files.get(layout.ROTATED) != stamp]

    def _give(self, stamp: str, give: Callable[[Machine], None], machine: Machine) -> None:
        give(machine)
        Shell(self.run, machine).configure({layout.ROTATED: stamp}, (), start=False)
        self.fleet.look_at(machine)

    def _restart(self, machine: Machine) -> None:
        Shell(self.run, machine).restart()

    def _renew(self, machine: Machine) -> None:
        Shell(self.run, machine).renew_certificates(self.fleet.seen[machine.name].binary)

    def _renew_unpinned(self, machine: Machine) -> None:
        self._write_join(machine, pinned=False)
        self._renew(machine)

    def _write_joins(self, *, pinned: bool = True) -> None:
        self._look(self.machines)
        on_all("the tokens", self.machines, partial(self._write_join, pinned=pinned))

    def _write_join(self, machine: Machine, *, pinned: bool) -> None:
        url = self.fleet.seen[machine.name].settings(layout.JOIN).get("server")
        text = join_file(self.run, spec_of(machine), url, self.fleet.authority.server_ca, pinned=pinned)
        Shell(self.run, machine).configure({layout.JOIN: text}, (), start=False)

    def _encryption(self) -> dict[str, Any]:
        return dict(json.loads(self._ask_k3s("secrets-encrypt", "status", "--output=json")))

    def _ask_k3s(self, *command: str) -> str:
        server = self._first()
        return Shell(self.run, server).ask_k3s(self.fleet.seen[server.name].binary, *command)

    def _reencrypt(self) -> None:
        """The server goes on when its client has given up, or was killed."""

        def has_ended() -> dict[str, Any]:
            status = self._encryption()
            if status["stage"] == "reencrypt_active":
                raise NotYet("k3s is still at it")
            return status

        before = wait_for("the Secrets to be encrypted anew", has_ended, timeout=self.timeout, interval=2)
        if _is_settled(before):
            try:
                self._ask_k3s("secrets-encrypt", "rotate-keys")
            except KilnError:
                if self._encryption()["activekey"] == before["activekey"]:
                    raise
            wait_for("the Secrets to be encrypted anew", has_ended, timeout=self.timeout, interval=2)

    def _seal(self) -> None:
        """Through the endpoint of `k3s token rotate`, which takes the token only on its command line.

        That saves the server's `passwd` in the datastore, where the new agent token must be too: k3s does not start
        once the two differ.
        """
        run, old, server = self.run, identity.generations(self.run)[0], self.servers[0]
        token = identity.server_password(run, self.rotation)
        self._look(self.machines)
        paths, shell = self.fleet.seen[server.name].paths, Shell(run, server)
        # A server that started again in the middle of a killed run is stuck, and may have taken the API along.
        if stuck := [each for each in self.servers if not self.fleet.seen[each.name].active]:
            if token in shell.read([paths.token])[paths.token]:
                self._switch_tokens(old)
            on_all("starting k3s", stuck, self._start_from_datastore)
        passwd = write_passwords(identity.server_password(run, old), identity.agent_password(run, self.rotation))
        with self.fleet.connect() as api:
            wait_for(f"the API of {server.name}", lambda: api.check_ready(server), timeout=self.timeout)
            shell.configure({paths.passwords: passwd}, (), start=False)
            self.fleet.with_token("server", partial(api.ask, server, "/v1-k3s/token", put={"newToken": token}))
        self._switch_tokens(old)

    def _start_from_datastore(self, server: Machine) -> None:
        Shell(self.run, server).configure({}, [self.fleet.seen[server.name].paths.passwords], start=True)

    def _switch_tokens(self, old: str) -> None:
        self.run.put_in_force(Subject.TOKENS, self.rotation, old)
        self._write_joins()

    def _chains(self, server: Machine) -> dict[str, Chain]:
        tls = f"{self.fleet.seen[server.name].paths.server}/tls"
        files = Shell(self.run, server).read(
            [f"{tls}/{name}.{end}" for name in authorities.NAMES for end in ("crt", "key")]
        )
        return {name: Chain(files[f"{tls}/{name}.crt"], files[f"{tls}/{name}.key"]) for name in authorities.NAMES}

    def _add_authorities(self) -> None:
        # A node that starts with a pin of the old CA would not take a server that has the new.
        self._write_joins(pinned=False)
        chains = [self._chains(server) for server in self.servers]
        if not any(each["server-ca"].is_from(self.rotation) for each in chains):
            self._replace({name: chain.succeeded(name, self.rotation) for name, chain in chains[0].items()})

    def _drop_authorities(self) -> None:
        self._replace({name: chain.alone() for name, chain in self._chains(self._first()).items()})

    def _replace(self, chains: dict[str, Chain]) -> None:
        files = {f"{name}.crt": chain.certificates for name, chain in chains.items()}
        files |= {f"{name}.key": chain.keys for name, chain in chains.items()}
        server = self.servers[0]
        with self.fleet.connect() as api:
            wait_for(f"the API of {server.name}", lambda: api.check_ready(server), timeout=self.timeout)
        Shell(self.run, server).replace_authorities(self.fleet.seen[server.name].binary, files)


def _is_settled(encryption: dict[str, Any]) -> bool:
    return bool(encryption.get("hashmatch")) and encryption["stage"] in ("start", "reencrypt_finished")


ROTATOR = K3sRotator
