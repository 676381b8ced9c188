"""The nodes of a k3s cluster as last seen, and what follows from that for the whole cluster."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ....module_utils.errors import KilnError
from ...kubernetes.api import Api, Json, Refused, describe_errors
from ...kubernetes.credentials import Authority
from ...kubernetes.kubeconfig import api_url
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.waiting import for_each
from ...operations.versions import version_key
from . import datastore, encryption, identity
from .authorities import widest
from .config import api_port, cluster_config
from .probe import Seen
from .shared import agent_settings, critical_settings, lagging_settings
from .shell import Shell


def is_wanted(machine: Machine) -> bool:
    """Whether it is awaited, or will be once its VM runs."""
    return machine.spec is not None and replace(machine, running=machine.spec.state == "running").awaited


@dataclass
class Sightings:
    seen: dict[str, Seen] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


class Fleet:
    """What it has seen stays with the run, so that a later task need not ask again."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.seen, self.errors = run.part(Sightings).seen, run.part(Sightings).errors

    def look(self, machines: Sequence[Machine]) -> None:
        _, errors = for_each("asking the nodes", machines, self.look_at)
        for name, error in errors.items():
            self.seen.pop(name, None)
            self.errors[name] = error

    def look_at(self, machine: Machine) -> Seen:
        if not machine.running:
            raise KilnError("its VM is not running")
        if machine.error:
            raise KilnError(machine.error.partition("\n")[0])
        seen = Shell(self.run, machine).probe()
        seen.refuse_moved_data()
        if machine.found and machine.built and machine.built.adopted:
            seen.refuse_strangers_k3s()
        self.seen[machine.name] = seen
        self.errors.pop(machine.name, None)
        return seen

    def has_joined(self, machine: Machine) -> bool:
        seen = self.seen.get(machine.name)
        if seen and seen.paths.is_server and datastore.in_use(self.run) == datastore.SQLITE:
            return seen.has_joined(has_etcd=seen.paths.sqlite not in seen.existing)
        return seen is not None and seen.has_joined(has_etcd=datastore.has_etcd(self.run))

    @property
    def existing_servers(self) -> list[Machine]:
        """Every control-plane VM, in the inventory or not."""
        return [server for server in self.run.control_plane if server.exists]

    @property
    def holders(self) -> list[Machine]:
        """The servers that have answered that they belong to a cluster."""
        self.look([m for m in self.existing_servers if m.name not in self.seen and m.name not in self.errors])
        return [server for server in self.existing_servers if self.has_joined(server)]

    @property
    def authority(self) -> Authority:
        found = {server.name: authority for server in self.holders if (authority := self.seen[server.name].authority)}
        if not found:
            raise KilnError(self._why_no_cluster())
        if (server_ca := widest([authority.server_ca for authority in found.values()])) is None:
            raise KilnError(
                f"{', '.join(found)} do not share one CA, so they are not one cluster, or its CA is being replaced by"
                " hand; finish that, or delete the VM of the server that does not belong"
            )
        return next(authority for authority in found.values() if authority.server_ca == server_ca)

    @property
    def version(self) -> str:
        """What new nodes join at: the oldest server's, since no kubelet may be newer than an API server."""
        running = filter(None, (self.seen[server.name].version for server in self.holders))
        return min(running, key=version_key, default=self.run.record.facts.get(identity.VERSION, ""))

    @property
    def newest_version(self) -> str:
        """Its server has put that version's CoreDNS and the like into the cluster."""
        return max((self.seen[server.name].version for server in self.holders), key=version_key, default="")

    def url(self, server: Machine) -> str:
        return api_url(server.address or "", api_port(self.run.inventory))

    def connect(self) -> Api:
        return Api(self.run, self.authority.issue(), api_port(self.run.inventory))

    def with_token(self, user: str, ask: Callable[[str], Json]) -> Json:
        """`ask` gets an Authorization. A server takes the tokens that it started with, which may be the older."""
        password = identity.server_password if user == "server" else identity.agent_password
        *likely, last = (_basic(user, password(self.run, each)) for each in identity.generations(self.run))
        for login in likely:
            with suppress(Refused):
                return ask(login)
        return ask(last)

    def etcd_members(self, api: Api, *, learners: bool = False) -> list[str]:
        """By hostname, to which k3s adds a random suffix."""
        info = self.with_token("server", lambda login: api.request("GET", "/db/info", headers={"Authorization": login}))
        members = info["members"]
        names = [member.get("name", "") for member in members if learners or not member.get("isLearner")]
        return [name.rpartition("-")[0] for name in names]

    @cached_property
    def lagging(self) -> dict[str, dict[str, str]]:
        """By ready server, the cluster-wide settings that it runs with while it awaits the restart for others."""
        with self.connect() as api:
            served, _ = for_each(
                "asking the servers",
                api.servers,
                lambda server: self.with_token("node", partial(api.ask, server, "/v1-k3s/config")),
            )
        configs = {name: spec.settings["k3s_config"] for name in served if (spec := self.run.machines[name].spec)}
        fallback = cluster_config(self.run.inventory)
        return {name: lagging_settings(configs.get(name, fallback), served[name]) for name in served}

    @property
    def given_to_agents(self) -> dict[str, str]:
        """What an agent may get if it starts now."""
        lagging = {key: value for settings in self.lagging.values() for key, value in settings.items()}
        return agent_settings(cluster_config(self.run.inventory), lagging)

    def check_admission(self, joiner: Machine) -> None:
        """Raises KilnError if a running server would turn this one away. They compare nothing without etcd."""
        wanted = critical_settings(cluster_config(self.run.inventory))
        peers = self.lagging.items() if datastore.has_etcd(self.run) else ()
        differing = {f"{key}: {old[key]}" for name, old in peers if name != joiner.name for key in old.keys() & wanted}
        if differing:
            raise KilnError(
                f"k3s_config: other servers still run with {', '.join(sorted(differing))}, and would turn {joiner.name}"
                " away; first restart them with site.yml -e cluster_allow_restart=true, or undo the change for now"
            )

    def check_encryption(self) -> None:
        if seen := [self.seen[server.name] for server in self.holders]:
            has_key = any(server.paths.encryption_key in server.existing for server in seen)
            encryption.check_cluster(self.run.inventory, has_key=has_key)

    def _why_no_cluster(self) -> str:
        silent = {
            server.name: self.errors[server.name] for server in self.existing_servers if server.name in self.errors
        }
        silent |= {name: f"the hypervisor did not answer ({why})" for name, why in self.run.unobserved.items()}
        if silent:
            return (
                f"no server that holds the cluster answered, and Kiln founds no second one: {describe_errors(silent)}"
            )
        return (
            "the cluster was founded, but no server holds its data any more, and Kiln founds no second one;"
            " use restore to bring it back from a backup, or destroy to start again"
        )


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
