"""Whether nodes that are to be adopted are one cluster, and the inventory's; and what Kiln keeps of that cluster."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ....module_utils.errors import KilnError
from ...inventory.problems import Problems, name_some
from ...inventory.specs import Subject
from ...model.machine import Machine
from ...model.run import Run
from ...operations.versions import version_key
from ...state.secrets import FIRST
from . import datastore, identity, kept, layout
from .authorities import root_pin
from .config import fixed_settings
from .fleet import Fleet
from .installation import Installation
from .layout import Paths


def admit(run: Run, machines: Sequence[Machine], found: Mapping[str, Installation], problems: Problems) -> bool:
    """Unless there is a problem, the run has the cluster's secrets and its record afterwards."""
    own = Problems()
    for machine in machines:
        _check_node(run, machine, found[machine.name], own)
    if not own.errors:
        _check_cluster(run, found, own)
    if not own.errors:
        _learn(run, found)
        for variable, message in identity.refusals(run, run.record.facts):
            own.add(run.cluster.name, variable, message)
        kept.check(run, own)
    problems.absorb(own)
    return not own.errors


def _check_node(run: Run, machine: Machine, found: Installation, problems: Problems) -> None:
    if found.role is not machine.role:
        group = "control_plane" if found.paths.is_server else "workers"
        problems.add(machine.name, "groups", f"it is a k3s {found.paths.command}; put it in {group}")
    if found.node_name != machine.hostname:
        problems.add(machine.name, "vm_hostname", f"its Node is {found.node_name}, not {machine.hostname}; set that")
    if found.paths.data_dir != Paths.of(run, machine).data_dir:
        problems.add(machine.name, "k3s_config", f"its data is in {found.paths.data_dir}; set data-dir to that")
    own = [path for path in found.existing if re.search(rf"/(?!{layout.OURS})[^/]*vip[^/]*$", path)]
    if run.cluster.vip and own:
        advice = "give the address as cluster_endpoint instead"
        problems.add(machine.name, "cluster_vip", f"Kiln's kube-vip would fight with that of {own[0]}; {advice}")


def _check_cluster(run: Run, found: Mapping[str, Installation], problems: Problems) -> None:
    servers = [name for name, each in found.items() if each.paths.is_server]
    marked = [server for server in run.control_plane if server.exists and server.name not in found]
    if run.record.founded and marked:
        fleet = Fleet(run)
        fleet.look(marked)
        known = next((seen.authority for m in marked if (seen := fleet.seen.get(m.name)) and seen.authority), None)
        if known is None:
            raise KilnError(f"no server of cluster {run.cluster.name} answered, to compare {name_some(found)} with")
        cluster, server_ca = f"cluster {run.cluster.name}", known.server_ca
    elif servers:
        cluster, server_ca = servers[0], found[servers[0]].server_ca
    else:
        problems.add(name_some(found), "groups", "agents are adopted with or after their servers; add those")
        return
    for name in (name for name, each in found.items() if each.server_ca != server_ca):
        problems.add(name, "k3s", f"is of another cluster than {cluster}, with another CA; adopt that by itself")
    for token in {found[name].passwords["server"] for name in servers}:
        if run.cluster.settings[identity.TOKEN] not in (None, token) and not _is_rotated(run):
            problems.add(run.cluster.name, identity.TOKEN, "the cluster has another token; remove this one")
        elif run.record.founded and token != identity.server_password(run):
            problems.add(name_some(servers), "k3s", f"has another token than the secrets in {run.state.path}")
    # `rotate` may have changed the CA since it was noted.
    ours = {identity.server_password(run, each) for each in run.secrets.all_generations(Subject.TOKENS)}
    is_known = root_pin(server_ca) and all(found[name].passwords["server"] in ours for name in servers)
    if identity.section(run).get("ca") not in (None, identity.fingerprint(server_ca)) and not is_known:
        advice = "give this one its own cluster_name or cluster_state_dir"
        problems.add(name_some(found), "k3s", f"the secrets in {run.state.path} are another cluster's; {advice}")


def _learn(run: Run, found: Mapping[str, Installation]) -> None:
    passwords, settings = (dict(identity.section(run).get(key, {})) for key in ("node_passwords", "settings"))
    for each in found.values():
        passwords[each.node_name] = each.node_password
        data = {"k3s_config": each.config, "k3s_environment": each.environment, "k3s_registries": each.registries}
        if hidden := {place: value for name in data for place, value in kept.hide(name, data[name])[1].items()}:
            settings[each.node_name] = hidden
    identity.keep(run, node_passwords=passwords, settings=settings)
    servers = [each for each in found.values() if each.paths.is_server]
    if servers and not _is_rotated(run):
        identity.keep_cluster(run, servers[0].passwords, servers[0].server_ca)
        run.put_in_force(Subject.TOKENS, FIRST)
    if not run.record.founded:
        fixed = fixed_settings(servers[0].config) | {datastore.FACT: servers[0].datastore}
        version = min((server.version for server in servers), key=version_key)
        run.remember(founded=True, facts={**identity.facts_of(run, fixed), identity.VERSION: version})


def _is_rotated(run: Run) -> bool:
    return run.record.founded and identity.generations(run) != (FIRST,)
