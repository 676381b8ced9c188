"""Turns the whole inventory into specs, once, and finds every mistake on the way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..firstboot.seed import check_first_boot
from ..inventory.addon_variables import VARIABLES as ADDON_VARIABLES
from ..inventory.addon_variables import check_addons
from ..inventory.operation_variables import VARIABLES as OPERATION_VARIABLES
from ..inventory.problems import Problems, suggest
from ..inventory.specs import ClusterSpec, HypervisorSpec, Inventory, NodeSpec, Role
from ..inventory.values import Origin
from ..inventory.variable import Scope, Variable
from ..inventory.variables import CLUSTER_VARIABLES, NODE_VARIABLES
from ..providers.backend import Backend
from ..providers.distribution import Distribution
from ..providers.registry import backends, distributions
from .bare import as_bare, is_bare
from .checks import check_addresses, check_cluster, check_uniqueness
from .connection import hypervisor_connection, login_arguments, node_connection
from .nodes import build_node
from .reader import HostReader, defaults
from .spelling import check_spelling
from .unused import check_unused

MAX_NODES = 5000

# A host in several of these takes the first, so `vms` may be the parent of the other two.
GROUPS = {"control_plane": Role.CONTROL_PLANE, "workers": Role.WORKER, "vms": Role.VM}


@dataclass(frozen=True)
class Source:
    """An inventory as Ansible holds it."""

    groups: Mapping[str, Sequence[str]]
    variables_of: Callable[[str], Mapping[str, Any]]
    folder: Path
    render: Callable[[str, str], str]  # Given a host and a template.
    ssh_defaults: Mapping[str, Any] = field(default_factory=dict)  # From the command line and config, by variable.


def all_variables() -> tuple[Variable, ...]:
    subjects: list[Backend | Distribution] = [*backends().values(), *distributions().values()]
    return (
        *CLUSTER_VARIABLES,
        *OPERATION_VARIABLES,
        *ADDON_VARIABLES,
        *NODE_VARIABLES,
        *(variable for subject in subjects for variable in subject.variables),
    )


def resolve(source: Source, problems: Problems, *, needs_nodes: bool = True, needs_access: bool = True) -> Inventory:
    """The specs, which can be trusted only if `problems` has no errors afterwards."""
    return _Resolver(source, problems).resolve(needs_nodes, needs_access)


def fit(node: NodeSpec, hypervisor: HypervisorSpec, problems: Problems) -> NodeSpec:
    """The node as it would be on this hypervisor."""
    own = Problems()
    fitted = backends()[hypervisor.kind].fit(node, hypervisor, own)
    if not own.errors:
        check_addresses(fitted, own)
    problems.absorb(own)
    nics = tuple(
        replace(nic, dns=(nic.gateway,)) if nic.gateway and nic.static and not nic.dns else nic for nic in fitted.nics
    )
    return replace(fitted, nics=nics)


class _Resolver:
    def __init__(self, source: Source, problems: Problems) -> None:
        self._source = source
        self._problems = problems
        self._readers: dict[str, HostReader] = {}

    def resolve(self, needs_nodes: bool, needs_access: bool) -> Inventory:
        kinds = {host: kind for kind in backends() for host in self._source.groups.get(f"{kind}_hosts", ())}
        roles = self._roles()
        self._check_groups(kinds, roles)
        cluster = self._cluster([*roles, *kinds])
        self._check_spelling([*roles, *kinds], cluster.settings["cluster_other_variables"])
        hypervisors = {host: self._hypervisor(host, kind) for host, kind in kinds.items()}
        distribution = distributions().get(cluster.distribution, Distribution())
        variables = _scoped(
            Scope.NODE,
            NODE_VARIABLES,
            OPERATION_VARIABLES,
            distribution.variables,
            *(b.variables for b in backends().values()),
        )
        nodes = {host: self._node(host, role, variables, distribution, hypervisors) for host, role in roles.items()}
        inventory = Inventory(cluster, hypervisors, nodes)
        for hypervisor in hypervisors.values():
            if not self._reader(hypervisor.name).broken:
                if needs_access:
                    backends()[hypervisor.kind].check_access(hypervisor, self._problems)
                backends()[hypervisor.kind].check(inventory, hypervisor, self._problems)
        for name in cluster.settings["cluster_evacuate"]:
            if name not in hypervisors:
                self._problems.add("all", "cluster_evacuate", f"{name} is no hypervisor; {suggest(name, hypervisors)}")
        check_uniqueness(nodes.values(), self._problems)
        if not self._problems.errors:
            check_unused(inventory, {host: self._reader(host).layers for host in (*roles, *kinds)}, self._problems)
        if needs_nodes and cluster.distribution != "none":
            if not any(node.role is Role.CONTROL_PLANE for node in inventory.members):
                advice = "add a host to this group, or set cluster_distribution: none. To remove a cluster, run destroy"
                self._problems.add("all", "control_plane", f"the cluster has no control plane; {advice}")
            check_cluster(inventory, self._problems, has_etcd=distribution.has_etcd(inventory))
            distribution.check(inventory, self._problems)
            check_addons(cluster, self._problems)
        return inventory

    def _reader(self, host: str) -> HostReader:
        if host not in self._readers:
            variables = self._source.variables_of(host)
            origin = Origin("", (self._source.folder, Path.cwd()), partial(self._source.render, host))
            self._readers[host] = HostReader(host, variables, origin, self._problems)
        return self._readers[host]

    def _roles(self) -> dict[str, Role]:
        groups = self._source.groups
        naming = [variable for variable in CLUSTER_VARIABLES if variable.name == "cluster_groups"]
        renamed = self._reader(groups["all"][0]).given(naming).get("cluster_groups", {}) if groups.get("all") else {}
        roles: dict[str, Role] = {}
        for default, role in GROUPS.items():
            for group in renamed.get(default, (default,)):
                if default in renamed and group not in groups:
                    self._problems.add("all", "cluster_groups", f"there is no group {group}; {suggest(group, groups)}")
                for host in groups.get(group, ()):
                    roles.setdefault(str(host), role)
        return roles

    def _check_groups(self, kinds: Mapping[str, str], roles: Mapping[str, Role]) -> None:
        # Ansible only warns when an inventory plugin fails, and would go on without that plugin's hosts.
        for host in self._source.groups.get("all", ())[:1]:
            if error := self._reader(host).raw("kiln_inventory_error"):
                self._problems.add("all", "kiln.cluster.pools", error)
        if len(roles) > MAX_NODES:
            self._problems.add("all", "hosts", f"{len(roles)} nodes are more than {MAX_NODES}; split the cluster")
            self._problems.raise_any()
        if not kinds and not (roles and all(self._is_bare(host, kinds) for host in roles)):
            groups = " or ".join(f"{kind}_hosts" for kind in backends())
            self._problems.add("all", groups, "there is no hypervisor; add a host to one of these groups")
        for host in kinds:
            if host in roles:
                self._problems.add(host, "groups", "is both a hypervisor and a node; take it out of one of the groups")
            if sum(host in self._source.groups.get(f"{kind}_hosts", ()) for kind in backends()) > 1:
                self._problems.add(host, "groups", "is in two groups of hypervisors; take it out of one")

    def _is_bare(self, host: str, hypervisors: Collection[str]) -> bool:
        placing = [variable for variable in NODE_VARIABLES if variable.name == "vm_hypervisor"]
        return is_bare(self._reader(host).given(placing).get("vm_hypervisor", ()), hypervisors)

    def _check_spelling(self, hosts: Sequence[str], others: Sequence[str]) -> None:
        known = frozenset(variable.name for variable in all_variables())
        for host in hosts:
            check_spelling(host, self._reader(host).layers, known, others, self._problems)

    def _agreed(self, hosts: Sequence[str], variables: Sequence[Variable]) -> dict[str, Any]:
        """Cluster-wide settings: some hosts may leave one out, but those that set it must agree."""
        agreed: dict[str, tuple[str, Any]] = {}
        for host in hosts:
            for name, value in self._reader(host).given(variables).items():
                first, wanted = agreed.setdefault(name, (host, value))
                if value != wanted:
                    self._problems.add(host, name, f"differs from {first}'s; it holds for the cluster, so set it once")
        return defaults(variables) | {name: value for name, (_, value) in agreed.items()}

    def _cluster(self, hosts: Sequence[str]) -> ClusterSpec:
        settings = self._agreed(hosts, CLUSTER_VARIABLES)
        name, distribution = settings["cluster_name"], settings["cluster_distribution"]
        if name is None and not any(self._reader(host).raw("cluster_name") for host in hosts):
            self._problems.add("all", "cluster_name", "is required; set it in group_vars/all.yml, such as `lab`")
        if distribution not in distributions():
            advice = suggest(distribution, distributions())
            self._problems.add("all", "cluster_distribution", f"{distribution!r} is not a distribution; {advice}")
        subjects: list[Backend | Distribution] = [
            distributions().get(distribution, Distribution()),
            *backends().values(),
        ]
        settings |= self._agreed(
            hosts, _scoped(Scope.CLUSTER, OPERATION_VARIABLES, ADDON_VARIABLES, *(each.variables for each in subjects))
        )
        state_dir = settings["cluster_state_dir"] or self._source.folder / ".kiln" / (name or "")
        direct: dict[str, Any] = {each.name: settings.get(f"cluster_{each.name}") for each in fields(ClusterSpec)}
        derived: dict[str, Any] = {"name": name or "", "state_dir": state_dir, "settings": settings}
        return ClusterSpec(**direct | derived)

    def _hypervisor(self, host: str, kind: str) -> HypervisorSpec:
        reader = self._reader(host)
        variables = _scoped(Scope.HYPERVISOR, backends()[kind].variables)
        connection = hypervisor_connection(reader, self._source.ssh_defaults)
        return HypervisorSpec(
            name=host,
            kind=kind,
            settings=defaults(variables) | reader.given(variables),
            local=reader.raw("ansible_connection") in ("local", "ansible.builtin.local"),
            python=reader.raw("ansible_python_interpreter"),
            ssh=login_arguments(reader, connection),
            connection=connection,
        )

    def _node(
        self,
        host: str,
        role: Role,
        variables: Sequence[Variable],
        distribution: Distribution,
        hypervisors: Mapping[str, HypervisorSpec],
    ) -> NodeSpec:
        reader = self._reader(host)
        settings = defaults(variables) | reader.given(variables)
        bare = is_bare(settings["vm_hypervisor"], hypervisors)
        candidates = () if bare else self._candidates(reader, settings["vm_hypervisor"], hypervisors)
        own_distribution = Distribution() if role is Role.VM else distribution
        node = build_node(host, role, candidates, settings, own_distribution, reader.reject)
        node = replace(node, connection=node_connection(reader, node.address, self._source.ssh_defaults))
        if node.connection.proxy_command and own_distribution.first_boot:
            advice = "Kiln goes to it directly; to use a bastion, name it with -J"
            self._problems.warn(
                host, "ansible_ssh_common_args", f"the node has no SSH for this ProxyCommand, so {advice}"
            )
        if bare:
            return as_bare(node, own_distribution, reader.reject)
        if node.state == "absent":
            return node
        check_first_boot(node, self._problems)
        usable = [name for name in candidates if not self._reader(name).broken]
        return self._narrow(node, [hypervisors[name] for name in usable]) if usable else node

    def _narrow(self, node: NodeSpec, candidates: Sequence[HypervisorSpec]) -> NodeSpec:
        """Keep the hypervisors that the node fits, or report why it fits none."""
        trials = {hypervisor.name: Problems() for hypervisor in candidates}
        fitted = {hypervisor.name: fit(node, hypervisor, trials[hypervisor.name]) for hypervisor in candidates}
        fitting = tuple(name for name, trial in trials.items() if not trial.errors)
        first = fitting[0] if fitting else candidates[0].name
        self._problems.absorb(trials[first])
        return replace(fitted[first], hypervisors=fitting, unfitted=node)

    def _candidates(
        self, reader: HostReader, wanted: Sequence[str], known: Mapping[str, HypervisorSpec]
    ) -> tuple[str, ...]:
        candidates: list[str] = []
        for name in wanted:
            hosts = (
                [name] if name in known else [str(host) for host in self._source.groups.get(name, ()) if host in known]
            )
            if not hosts:
                reader.reject("vm_hypervisor", f"{name} is no hypervisor or group of them; {suggest(name, known)}")
            candidates += hosts
        return tuple(dict.fromkeys(candidates or known))


def _scoped(scope: Scope, *tables: Iterable[Variable]) -> list[Variable]:
    return [variable for table in tables for variable in table if scope in variable.scope]
