"""Bootstrap etcd exactly once. A node that has not joined accepts a bootstrap, whatever its peers hold."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ....module_utils.errors import KilnError
from ...kubernetes.api import describe_errors
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.waiting import NotYet, for_each, wait_for
from ...operations.claims import claim
from .blueprint import founder_of
from .cluster import Cluster, is_due
from .node import InMaintenance
from .talosctl import TalosctlError
from .twins import refuse_foreign_servers


def needs_founding(run: Run, has_data: Mapping[str, bool], silent: Mapping[str, str]) -> bool:
    """Decide from every control-plane VM's answer, or from why it gave none."""
    if any(has_data.values()):
        return False
    unknown = describe_errors({**silent, **run.unobserved})
    if unknown:
        raise KilnError(
            f"No control-plane node that answered belongs to a cluster, but these might: {unknown}. "
            "Nothing was founded. Start or repair them, and run again."
        )
    if run.record.founded:
        raise KilnError(
            f"Cluster {run.cluster.name} was founded, but no control-plane node has its data any more. Nothing was "
            "founded. Run the playbook restore to bring it back from a backup, or destroy to start over."
        )
    return True


def found_once(cluster: Cluster) -> Machine | None:
    """The node that was, or in check mode would be, bootstrapped."""
    run = cluster.run
    founder = founder_of(run)
    if founder is None or not any(is_due(run, server) for server in run.control_plane):
        return None
    has_data, silent = ask_servers(cluster)
    if not run.record.founded:
        refuse_foreign_servers(cluster, [run.machines[name] for name in has_data])
    if not needs_founding(run, has_data, silent):
        run.remember(founded=True)
        return None
    if not run.check_mode:
        claim(run)
        bootstrap(cluster, founder)
        run.remember(founded=True)
    return founder


def ask_servers(cluster: Cluster) -> tuple[dict[str, bool], dict[str, str]]:
    """Whether each control-plane VM has etcd's data, in the inventory or not; and why the others did not say."""
    run = cluster.run
    servers = [server for server in run.control_plane if server.exists]
    awaited = {machine.name for machine in cluster.awaited}

    def ask(server: Machine) -> bool:
        if server.error:
            raise KilnError(server.error.partition("\n")[0])
        node = cluster.node(server)
        try:
            if server.name not in cluster.inspected:
                node.version()
        except InMaintenance:
            return False
        return cluster.wait("etcd", node.has_etcd_data) if server.name in awaited else node.has_etcd_data()

    return for_each("the control plane's answers", servers, ask)


def bootstrap(cluster: Cluster, founder: Machine, snapshot: Path | None = None) -> None:
    def attempt() -> None:
        try:
            cluster.node(founder).bootstrap(snapshot, cluster.timeout)
        except TalosctlError as error:
            if error.code in ("FailedPrecondition", "Unavailable"):
                raise NotYet(str(error)) from None
            if error.code != "AlreadyExists":  # The answer to an earlier attempt was lost.
                raise

    try:
        wait_for("the bootstrap", attempt, timeout=cluster.timeout)
        # The call only starts etcd. Until that has written its data, a second run would find no cluster here.
        cluster.wait_for_etcd(founder)
    except KilnError as error:
        raise KilnError(f"{founder.name}: {error}\n{cluster.diagnose(founder)}".strip()) from None
