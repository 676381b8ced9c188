"""One cluster, once: the only place besides `restore` where a k3s cluster comes to be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....module_utils.changes import creation
from ....module_utils.errors import KilnError
from ...kubernetes.api import describe_errors
from ...model.machine import Machine
from . import identity, layout, releases
from .fleet import is_wanted
from .installer import Installer
from .probe import Seen


def found(installer: Installer) -> None:
    """Found the cluster unless there is one, and put that in the record."""
    run, fleet = installer.run, installer.fleet
    if run.record.founded or not any(map(is_wanted, run.members)):
        return
    servers = [server for server in run.control_plane if server.exists or is_wanted(server)]
    # In check mode, a VM that the real run would have started cannot be asked.
    fleet.look([server for server in servers if server.running or not (run.check_mode and is_wanted(server))])
    founder = choose_founder(run.control_plane, fleet.seen, {**run.unobserved, **fleet.errors})
    if founder and run.check_mode:
        installer.changes[founder.name].append(creation("cluster", "founded here"))
        return
    if founder:
        try:
            installer.converge(founder, version=releases.founding_version(run), server_url=None, server_ca=None)
        except KilnError as error:
            raise KilnError(f"{founder.name}: {error}") from None
    run.remember(founded=True, facts={**identity.founding_facts(run), identity.VERSION: fleet.version})


def choose_founder(servers: Sequence[Machine], seen: Mapping[str, Seen], silent: Mapping[str, str]) -> Machine | None:
    """None if a cluster exists that the marks do not tell of, because the run that founded it was killed."""
    if any(server.has_cluster_data for server in seen.values()):
        return None
    if silent:
        raise KilnError(
            "a cluster is founded only once every control-plane VM has answered that it belongs to none; start or"
            f" remove those that have not: {describe_errors(silent)}"
        )
    # A server that a killed run told to found may be doing so at this moment.
    told = [server for server in servers if server.name in seen and _is_told_to_found(seen[server.name])]
    founder = next((server for server in told or servers if is_wanted(server)), None)
    if founder is None:
        names = ", ".join(server.name for server in told or servers)
        raise KilnError(f"the cluster is not founded yet; let the run include a running server: {names}")
    return founder


def _is_told_to_found(seen: Seen) -> bool:
    return layout.JOIN in seen.files and "server" not in seen.settings(layout.JOIN)
