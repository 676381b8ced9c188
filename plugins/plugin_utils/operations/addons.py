"""Manifests and charts as a step of `site.yml`, between the nodes' registration and their being Ready."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from urllib.parse import urlsplit

from ...module_utils.changes import Change, creation
from ...module_utils.errors import KilnError
from ..addons.installer import Installer
from ..addons.standing import Row, State
from ..addons.wanted import Addon, Manifest, has_addons, in_order, titles
from ..inventory.specs import family_of
from ..kubernetes.api import Api, describe_errors
from ..kubernetes.kubeconfig import api_url, endpoint_url
from ..kubernetes.nodes import list_nodes, wait_for_nodes
from ..model.run import Run
from .holding import hold
from .steps import Steps, member_steps


def addons_are_due(run: Run) -> bool:
    """They belong to the control plane, as far as --limit goes."""
    servers = [server for server in run.control_plane if server.selected and not server.leaving]
    return run.operation == "site" and has_addons(run.cluster) and bool(servers)


def converge_addons(run: Run, mask: Callable[[str], str]) -> dict[str, list[Change]]:
    steps = member_steps(run)
    if steps is None:
        if not run.check_mode and not run.failures:
            raise KilnError(f"cluster {run.cluster.name} has no Kubernetes yet; run the role kiln.cluster.kubernetes")
        return {title: [creation(title.partition(" ")[0])] for title in titles(run.cluster) if run.check_mode}
    if not any(server.running for server in run.control_plane):
        run.notes.append("No control-plane node is running, so manifests and charts were left as they are.")
        return {}
    changes: dict[str, list[Change]] = {}
    try:
        with steps.connect() as api:
            installer = Installer(run, api, cache(lambda: hold(run, api)), mask)
            changes = installer.changes
            installer.converge(_wanted(steps))
            if run.may_change and not run.failures:
                _wait_for_network(run, api, installer, steps.timeout)
    except KilnError as error:
        run.failures.append(str(error))
    return changes


def addon_rows(steps: Steps, api: Api) -> list[Row]:
    """For `status`. It compares the manifests' objects, and leaves Helm alone."""
    looker = Installer(steps.run, api, lambda: None, lambda _: "the API refuses it; see site.yml --check")
    addons, standing = _wanted(steps), looker.standing
    looker.converge([each for each in addons if isinstance(each, Manifest) and standing.state(each) is State.CURRENT])
    return standing.rows(addons, edited=[addon.key for addon in addons if looker.changes[addon.title]])


def _wanted(steps: Steps) -> list[Addon]:
    return in_order(steps.run.cluster, cache(lambda: _facts(steps)))


def _wait_for_network(run: Run, api: Api, installer: Installer, timeout: int) -> None:
    """The distribution has not waited for Ready if it brings no CNI. One of the add-ons may have, or none."""
    entries = [entry for entry in installer.ledger.entries.values() if entry.on_host_network]
    if entries or any(node.ready for node in list_nodes(api).values()):
        awaited = [machine for machine in run.members if machine.awaited and not machine.error]
        if errors := wait_for_nodes(api, awaited, ready=True, timeout=timeout)[1]:
            events = installer.waits.events(["kube-system", *(entry.namespace for entry in entries)])
            raise KilnError("\n".join([describe_errors(errors, "\n"), events]))


def _facts(steps: Steps) -> dict[str, str]:
    run, network = steps.run, steps.network()
    first = next((server.address for server in run.control_plane if server.address and not server.leaving), "")
    endpoint = endpoint_url(run.cluster, network.api_port) or api_url(first or "", network.api_port)
    facts = {
        "name": run.cluster.name,
        "endpoint": endpoint,
        "api_host": urlsplit(endpoint).hostname,
        "api_port": urlsplit(endpoint).port,
        "vip": run.cluster.vip,
        "dns_domain": network.dns_domain,
    }
    for name, subnets in (("pod_subnet", network.pod_subnets), ("service_subnet", network.service_subnets)):
        facts |= {name + ("6" if family_of(subnet) == 6 else ""): subnet for subnet in subnets}
    return {name: str(value) for name, value in facts.items() if value}
