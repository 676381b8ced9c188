"""The Kubernetes client, the drain, the Lease and the guards of a turn, against a real control plane."""

import socket
from types import SimpleNamespace

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes import nodes
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.api import Api
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.credentials import Authority
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.drain import drain
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.labels import converge_labels
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.lease import Lease
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.machine import Machine
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations import rolling
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.schedule import Turn, Verb
from sandbox.commands import wait_for

from tests.integration.k3s.cluster import local_volume
from tests.standins.kubernetes import pki
from tests.standins.kubernetes.apiserver import ApiServer
from tests.standins.kubernetes.etcd import EtcdMember
from tests.standins.kubernetes.kubelet import Kubelet
from tests.unit.k3s.runs import run_of

PODS = "/api/v1/namespaces/default/pods"
CA = pki.Authority.create("test")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def machine(name, address="127.0.0.1"):
    return Machine(name, Role.CONTROL_PLANE, "local", None, None, running=True, address=address)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    etcd = EtcdMember("only", "127.0.0.1", folder / "etcd", free_port(), free_port())
    server = ApiServer(folder, "127.0.0.1", etcd.url, ca=CA, service_account_key=pki.new_key(), port=free_port())
    try:
        etcd.start()
        server.start()
        wait_for(lambda: server.admin.find("/api/v1/namespaces/default/serviceaccounts/default"), "the controllers")
        yield server
    finally:
        server.stop()
        etcd.stop()


def connect(server, folder, trusted=CA):
    """The first server is down, so every test also goes through a failover."""
    run = SimpleNamespace(control_plane=[machine("down", "127.0.0.2"), machine("up")], scratch_dir=folder)
    return Api(run, Authority(trusted.cert, CA.cert, CA.key).issue(), int(server.url.rpartition(":")[2]))


@pytest.fixture
def api(server, tmp_path):
    with connect(server, tmp_path) as api:
        yield api


@pytest.fixture
def kubelet(server, request):
    """It acts only when the test calls tick() or start()."""
    kubelet = Kubelet(server.admin, request.node.name.replace("_", "-")[:60].strip("-"), ["10.0.0.1"], "v1.34.1")
    kubelet.tick()
    path = f"{nodes.NODES}/{kubelet.name}"
    wait_for(lambda: "taints" not in server.admin.get(path)["spec"], "Kubernetes to take the Node for Ready")
    return kubelet


def add_pod(kubelet, name):
    spec = {"nodeName": kubelet.name, "containers": [{"name": "app", "image": "app"}]}
    kubelet.client.post(PODS, {"metadata": {"name": name}, "spec": spec})


def add_workload(kubelet, kind, name, **spec):
    """Its pods belong on this kubelet's node. Returns once the first is there."""
    spec |= {"nodeSelector": {"kubernetes.io/hostname": kubelet.name}, "containers": [{"name": "app", "image": "app"}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    body = {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}
    kubelet.client.post(f"/apis/apps/v1/namespaces/default/{kind}", body)
    return wait_for(lambda: pods_of(kubelet, name), f"a pod of {name}")[0]


def pods_of(kubelet, app):
    found = kubelet.client.get(f"{PODS}?labelSelector=app={app}&fieldSelector=spec.nodeName={kubelet.name}")
    return [pod["metadata"]["name"] for pod in found["items"]]


def test_a_server_with_another_ca_is_not_trusted(server, tmp_path):
    with connect(server, tmp_path, pki.Authority.create("another")) as api:
        ready, errors = api.health()
    assert ready == []
    assert "CERTIFICATE_VERIFY_FAILED" in errors["up"]


def test_a_drain_waits_for_pods_to_end_and_spares_daemon_sets(api, kubelet):
    add_pod(kubelet, "web")
    logs = add_workload(kubelet, "daemonsets", "logs")
    kubelet.tick()
    with pytest.raises(KilnError, match=r"these pods remain: default/web: terminating$"):
        drain(api, kubelet.name, timeout=0)
    kubelet.tick()
    drain(api, kubelet.name, timeout=0)
    assert api.find(f"{PODS}/web") is None
    assert "deletionTimestamp" not in api.get(f"{PODS}/{logs}")["metadata"]


def test_a_drain_does_not_wait_for_a_pod_that_tolerates_the_cordon_and_comes_back(api, kubelet):
    first = add_workload(kubelet, "deployments", "operator", tolerations=[{"operator": "Exists"}])
    nodes.cordon(api, nodes.find_node(api, kubelet.name), "restart")
    kubelet.start()
    try:
        drain(api, kubelet.name, timeout=15)
        assert first not in wait_for(lambda: pods_of(kubelet, "operator"), "its successor")
    finally:
        kubelet.stop()


def test_a_silent_node_counts_as_drained(api, kubelet):
    add_pod(kubelet, "stuck")
    kubelet.client.patch(
        f"{nodes.NODES}/{kubelet.name}/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    )
    drain(api, kubelet.name, timeout=0)
    assert "deletionTimestamp" not in api.get(f"{PODS}/stuck")["metadata"]


def test_a_stale_ready_does_not_pass_for_a_restarted_node(api, kubelet):
    since = {kubelet.name: nodes.heartbeats(api)[kubelet.name]}
    _, errors = nodes.wait_for_nodes(api, [machine(kubelet.name)], ready=True, timeout=0, since=since)
    assert "has not been heard from" in errors[kubelet.name]
    kubelet.tick()
    assert nodes.wait_for_nodes(api, [machine(kubelet.name)], ready=True, timeout=0, since=since)[1] == {}


@pytest.mark.parametrize("by_user", [False, True])
def test_uncordon_undoes_only_what_kiln_did(api, server, by_user):
    name = f"cordoned-{by_user}".lower()
    server.admin.post(nodes.NODES, {"metadata": {"name": name}, "spec": {"unschedulable": by_user}})
    for _ in range(2):
        nodes.cordon(api, nodes.find_node(api, name), "upgrade")
    assert nodes.find_node(api, name).cordoned
    nodes.uncordon(api, name)
    node = nodes.find_node(api, name)
    assert (node.cordoned, [key for key in node.annotations if "kiln" in key]) == (by_user, [])


def test_a_taint_that_someone_adds_meanwhile_survives(api, kubelet):
    stale = nodes.find_node(api, kubelet.name)
    theirs = {"key": "theirs", "effect": "NoSchedule"}
    kubelet.client.patch(f"{nodes.NODES}/{kubelet.name}", {"spec": {"taints": [theirs]}})
    converge_labels(api, stale, {}, ["ours:NoSchedule"], check_mode=False)
    assert [taint["key"] for taint in nodes.find_node(api, kubelet.name).raw["spec"]["taints"]] == ["theirs", "ours"]
    converge_labels(api, nodes.find_node(api, kubelet.name), {}, [], check_mode=False)
    assert nodes.find_node(api, kubelet.name).raw["spec"]["taints"] == [theirs]


def test_the_lease_has_one_holder_until_it_is_released_or_expires(api, server):
    laptop, ci = Lease(api, "laptop"), Lease(api, "ci")
    laptop.take()
    laptop.take()
    ci.release()
    with pytest.raises(KilnError, match="laptop is changing this cluster"):
        ci.take()
    laptop.release()
    ci.take()
    laptop.take(from_anyone=True)
    with pytest.raises(KilnError, match="laptop is changing"):
        ci.take()
    Lease(api, "ci", dead="laptop").take()

    path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kiln"
    server.admin.patch(path, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
    laptop.take()
    assert api.get(path)["spec"]["holderIdentity"] == "laptop"


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """Its distribution has one live server of three voters, and a restart that brings no kubelet back."""
    steps = SimpleNamespace(
        timeout=1,
        has_etcd=True,
        connect=lambda: connect(server, tmp_path),
        etcd_members=lambda api: ["server-1", "up", "down"],
        has_cni=lambda: True,
        restart=lambda machine: None,
        shut_down=lambda machine: None,
        diagnose=lambda machine: "the end of its log",
    )
    monkeypatch.setattr(rolling, "member_steps", lambda run: steps)
    server.admin.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kiln")
    run = run_of(tmp_path)
    run.machines |= {"up": machine("up"), "down": machine("down")}
    return run


def test_a_server_that_went_down_since_the_plan_stops_the_turn(api, server, run):
    Kubelet(server.admin, "server-1", ["10.0.0.1"], "v1.34.1").tick()
    with pytest.raises(KilnError, match="would lose etcd's quorum"):
        rolling.open_turn(run, Turn(Verb.RESTART, ("server-1",)))
    assert not nodes.find_node(api, "server-1").cordoned


def test_a_node_that_does_not_come_back_fails_the_gate_and_stays_cordoned(api, server, run):
    for name in ("agent-1", "bystander"):
        Kubelet(server.admin, name, ["10.0.0.1"], "v1.34.1").tick()
    turn = Turn(Verb.RESTART, ("agent-1",))
    rolling.open_turn(run, turn)
    with pytest.raises(KilnError, match=r"agent-1: gave up waiting for it to be Ready .*\nthe end of its log"):
        rolling.close_turn(run, turn)
    assert nodes.find_node(api, "agent-1").cordoned


def test_a_volume_that_was_bound_since_the_plan_stops_a_removal(api, server, run):
    Kubelet(server.admin, "agent-1", ["10.0.0.1"], "v1.34.1").tick()
    volume, claim = local_volume("late", "agent-1")
    server.admin.post("/api/v1/persistentvolumes", volume)
    server.admin.post("/api/v1/namespaces/default/persistentvolumeclaims", claim)
    wait_for(lambda: api.get("/api/v1/persistentvolumes/late")["status"]["phase"] == "Bound", "the binding")
    with pytest.raises(KilnError, match=r"agent-1: cluster_discard_volumes: .* default/late"):
        rolling.open_turn(run, Turn(Verb.REMOVE, ("agent-1",)))
    assert nodes.find_node(api, "agent-1")
