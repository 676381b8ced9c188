"""The last stages: etcd, the Kubernetes API and the nodes. Then their labels, and the files to reach them with."""

from __future__ import annotations

from collections.abc import Mapping

from ....module_utils.changes import Change
from ...inventory.problems import name_some
from ...inventory.specs import Role
from ...kubernetes.api import Api
from ...kubernetes.kubeconfig import api_url, converge_kubeconfig, endpoint_url
from ...kubernetes.labels import converge_labels
from ...kubernetes.nodes import list_nodes, wait_for_nodes
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.waiting import for_each
from ...operations.steps import NodeState
from .blueprint import Blueprint, as_built
from .cluster import Cluster
from .configure import pending_restart
from .node import Running
from .schematic import EXTENSIONS
from .talosconfig import converge_talosconfig
from .versions import KUBERNETES, TALOS

PROXY = "kube-proxy"  # With CoreDNS and the rest that Talos itself deploys.


def write_credentials(cluster: Cluster) -> dict[str, list[Change]]:
    run = cluster.run
    given = endpoint_url(run.cluster)
    servers = sorted(
        (s for s in run.control_plane if s.address and not s.leaving), key=lambda s: bool(s.error or not s.running)
    )
    urls = [given] if given else [api_url(server.address or "") for server in servers]
    written = {
        "kubeconfig": bool(urls) and converge_kubeconfig(run, cluster.authority, urls),
        "talosconfig": converge_talosconfig(cluster.blueprint),
    }
    return {"state folder": [Change(name, "absent or stale", "written") for name, did in written.items() if did]}


def await_cluster(cluster: Cluster) -> dict[str, list[Change]]:
    """Gives the changes to labels and taints, by machine."""
    if not cluster.run.record.founded:
        return {}
    servers = [machine for machine in cluster.awaited if machine.role is Role.CONTROL_PLANE]
    cluster.fail(for_each("etcd", servers, cluster.wait_for_etcd)[1])
    if not cluster.awaited:
        return {}
    with cluster.kubernetes() as api:
        _await_api(cluster, api)
        if cluster.run.check_mode:
            nodes = list_nodes(api)
        else:
            nodes, errors = wait_for_nodes(api, cluster.awaited, ready=cluster.has_cni(), timeout=cluster.timeout)
            cluster.fail(errors)
        return {
            machine.name: converge_labels(
                api,
                nodes[machine.hostname],
                machine.spec.labels,
                machine.spec.taints,
                check_mode=cluster.run.check_mode,
            )
            for machine in cluster.awaited
            if machine.spec and machine.hostname in nodes
        }


def note_versions(cluster: Cluster) -> None:
    """Report what `upgrade` would change, which site.yml never does."""
    run = cluster.run
    adopt_versions(run, cluster.inspected)
    blueprint = Blueprint(run)
    differences: dict[str, list[str]] = {}
    for name, running in cluster.inspected.items():
        for variable, (now, wanted) in state_of(blueprint, run.machines[name], running).upgrades.items():
            differences.setdefault(f"{variable}: {now} -> {wanted}", []).append(name)
    run.notes += [
        f"{', '.join(names)}: {difference} (run the playbook upgrade)" for difference, names in differences.items()
    ]


def note_secure_boot(cluster: Cluster) -> None:
    run = cluster.run
    without = [name for name, running in cluster.inspected.items() if not running.secure_boot]
    if insecure := [name for name in without if as_built(run.machines[name]).secure_boot]:
        run.notes.append(
            f"{name_some(insecure)}: vm_secure_boot is set, but Talos booted without it; "
            "replace it from an image that enrols its keys, such as talos-iso"
        )


def adopt_versions(run: Run, inspected: Mapping[str, Running]) -> None:
    """Record what the whole control plane runs, however it came to, so that later nodes join at that."""
    servers = [inspected.get(server.name) for server in run.control_plane if server.exists]
    running = [server for server in servers if server]
    if not run.record.founded or len(running) < len(servers):
        return
    seen = {TALOS: {each.talos for each in running}, KUBERNETES: {each.kubernetes for each in running}}
    agreed = {name: min(versions) for name, versions in seen.items() if len(versions) == 1 and all(versions)}
    if agreed.get(KUBERNETES) == run.cluster.settings[KUBERNETES]:
        agreed.pop(KUBERNETES, None)  # `upgrade` records this last, which is how it knows that it has finished.
    run.remember(facts=agreed)


def state_of(blueprint: Blueprint, machine: Machine, running: Running) -> NodeState:
    def versions(talos: str, kubernetes: str, schematic: str) -> dict[str, str]:
        return {TALOS: talos, KUBERNETES: kubernetes, EXTENSIONS: f"schematic {schematic[:8]}"}

    now = versions(running.talos, running.kubernetes, running.schematic)
    if machine.spec is None:
        return NodeState(versions=now)
    wanted = versions(
        blueprint.wanted.talos, blueprint.wanted.kubernetes, blueprint.schematic_id(as_built(machine), running)
    )
    if now[EXTENSIONS] == wanted[EXTENSIONS]:  # A digest tells the reader nothing unless it differs.
        del now[EXTENSIONS], wanted[EXTENSIONS]
    if blueprint.pins.kubernetes != running.kubernetes == blueprint.wanted.kubernetes:
        now[PROXY], wanted[PROXY] = blueprint.pins.kubernetes, blueprint.wanted.kubernetes
    for effect in sorted(running.active.due):
        now[effect.value], wanted[effect.value] = f"old {effect} settings", "the new settings"
    return NodeState(versions=now, wanted=wanted, restart=pending_restart(running))


def _await_api(cluster: Cluster, api: Api) -> None:
    run = cluster.run
    ready = api.wait_until_ready(0 if run.check_mode else cluster.timeout)
    servers = [machine for machine in cluster.awaited if machine.role is Role.CONTROL_PLANE]

    def await_server(server: Machine) -> None:
        cluster.wait("its Kubernetes API", lambda: api.check_ready(server))

    cluster.fail(for_each("the Kubernetes API", servers, await_server)[1])
    if run.cluster.vip and not run.check_mode:
        cluster.wait(
            f"the Kubernetes API at cluster_vip {run.cluster.vip}", lambda: api.check_ready(ready[0], run.cluster.vip)
        )
