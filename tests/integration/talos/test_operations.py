"""Rolling operations on examples/libvirt-talos. The tests share one cluster, and run in order."""

import itertools
import threading
import time
from contextlib import contextmanager

import pytest
import yaml
from sandbox.commands import wait_for

from tests.integration.talos.lab import TalosLab
from tests.standins.kubernetes.client import ApiError, Client
from tests.standins.kubernetes.pki import Credential, trusting
from tests.standins.talos.config import pem

pytestmark = pytest.mark.slow

SERVERS = ["cp-1", "cp-2", "cp-3"]
NEWER = {"talos_version": "v1.12.7", "talos_kubernetes_version": "v1.35.2"}
LOCAL_VOLUME = """
apiVersion: v1
kind: PersistentVolume
metadata: {name: notes}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  local: {path: /var/notes}
  nodeAffinity:
    required:
      nodeSelectorTerms: [matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [cp-2]}]]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: notes}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, volumeName: notes}
"""


@pytest.fixture(scope="module")
def lab(hypervisor, tmp_path_factory):
    with TalosLab("examples/libvirt-talos", tmp_path_factory.mktemp("talos"), hypervisor) as lab:
        lab.watch(hypervisor).run("site")
        lab.write_canary()
        yield lab


@pytest.fixture
def cluster(lab):
    yield lab
    assert lab.site.nodes("bootstrap") == ["cp-1"]
    assert lab.canary_lives()


@contextmanager
def writing(lab):
    """A client that turns to whichever server answers. Yields the times at which its writes succeeded."""
    kubeconfig = yaml.safe_load((lab.project.state / "kubeconfig").read_text())
    user, ca = kubeconfig["users"][0]["user"], kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]
    tls = trusting(pem(ca), Credential(pem(user["client-certificate-data"]), pem(user["client-key-data"])))
    clients = [Client(f"https://192.168.160.{host}:6443", tls, timeout=3) for host in (11, 12, 13)]
    times, done = [time.monotonic()], threading.Event()

    def write():
        while not done.wait(0.5):
            try:
                clients[0].patch("/api/v1/namespaces/default/configmaps/canary", {"data": {"at": str(times[-1])}})
                times.append(time.monotonic())
            except ApiError:
                clients.append(clients.pop(0))

    with lab.namespace.entered():
        writer = threading.Thread(target=write)
        writer.start()
    try:
        yield times
    finally:
        done.set()
        writer.join()
        times.append(time.monotonic())


def test_a_skipped_minor_and_a_downgrade_are_refused(cluster):
    assert "is a downgrade" in cluster.run("upgrade", fails=True, talos_version="v1.12.5").text
    result = cluster.run("upgrade", fails=True, talos_version="v1.13.0", talos_kubernetes_version="v1.36.0")
    assert "skips a minor version" in result.text
    assert cluster.site.events("upgrade", "apply") == []


def test_a_patch_that_breaks_the_api_server_stops_at_the_first_server_however_often_it_is_run(cluster):
    broken = {"cluster": {"apiServer": {"extraArgs": {"no-such-flag": "true"}}}}
    for complaint in ("kube-apiserver-cp-1 does not run with its new config", "because cp-1 is not well"):
        assert complaint in cluster.run("site", fails=True, talos_patches__own=broken, cluster_ready_timeout=10).text
        assert cluster.site.nodes("apply") == ["cp-1"]
    cluster.run("site")
    assert cluster.site.nodes("apply") == ["cp-1", "cp-1"]
    cluster.site.forget("apply")


def test_with_one_server_down_no_other_is_touched_and_the_dead_one_is_replaced(cluster):
    cluster.guests.stop("cp-1")
    status = cluster.project.folder / "status.json"
    cluster.run("status", fails=None, cluster_status_file=status)
    assert "v1.12.6" in status.read_text()
    cluster.run("upgrade", "--limit", "cp-2", fails=True, **NEWER)
    assert "quorum" in cluster.run("replace", "--limit", "cp-2", fails=True).text
    assert cluster.site.events("upgrade", "apply", "leave", "remove-member") == []

    cluster.run("replace", "--limit", "cp-1")
    assert [event for _, event in cluster.site.events("remove-member", "join")[-2:]] == ["remove-member", "join"]
    assert cluster.members() == SERVERS


def test_an_upgrade_that_is_killed_finishes_on_the_next_run_while_writes_go_on(cluster):
    cluster.project.vars |= NEWER
    with writing(cluster) as times:
        killed = cluster.project.start("upgrade")
        wait_for(lambda: len(cluster.site.nodes("upgrade")) == 2 or killed.process.poll(), "cp-2's turn", seconds=300)
        print(killed.kill().output)
        assert cluster.site.events("snapshot", "upgrade")[0][1] == "snapshot"
        cluster.run("upgrade")
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) < 20
    assert cluster.site.nodes("upgrade") == [*SERVERS, "worker-1", "worker-2"]
    for node in cluster.nodes().values():
        assert (node["status"]["nodeInfo"]["kubeletVersion"], node["status"]["nodeInfo"]["osImage"]) == (
            "v1.35.2",
            "Talos (v1.12.7)",
        )
        assert not node["spec"].get("unschedulable")
    assert cluster.guests["worker-1"].image["schematic"] in {download[0] for download in cluster.factory.downloads}
    assert cluster.run("site").changed == 0


def test_a_stopped_worker_does_not_hold_back_kubernetes(cluster):
    cluster.set("worker-2", vm_state="stopped")
    cluster.run("site", "--limit", "worker-2")
    cluster.project.vars["talos_kubernetes_version"] = "v1.35.3"
    cluster.site.forget("manifests")
    assert "Behind Kubernetes v1.35.3: worker-2" in cluster.run("upgrade").text
    assert len(cluster.site.nodes("manifests")) == 2  # The rehearsal, and the real one.


def test_scaling_in_leaves_etcd_and_kubernetes(cluster):
    cluster.set("cp-3", vm_state="absent")
    cluster.set("worker-2", vm_state="absent")
    cluster.run("site")
    assert cluster.site.nodes("leave") == ["cp-3"]
    assert cluster.members() == SERVERS[:2]
    assert (
        set(cluster.nodes())
        == set(cluster.namespace.virsh("list", "--all", "--name").split())
        == {"cp-1", "cp-2", "worker-1"}
    )


def test_one_of_two_servers_can_be_upgraded_though_talos_would_refuse(cluster):
    other = cluster.guests["cp-1"].image["version"]
    cluster.run("upgrade", "--limit", "cp-2", talos_version="v1.12.8")
    assert [cluster.guests[name].image["version"] for name in SERVERS[:2]] == [other, "v1.12.8"]


def test_a_backup_restores_in_place_and_onto_fresh_vms(cluster):
    version = cluster.guests["worker-1"].image["version"]
    discovery_id = cluster.config("cp-1")["cluster"]["id"]
    cluster.run("backup")
    cluster.kubectl("delete", "configmap", "canary")
    cluster.kubectl("apply", "-f", cluster.project.write("volume.yml", LOCAL_VOLUME))
    cluster.kubectl("wait", "pv/notes", "--for=jsonpath={.status.phase}=Bound", "--timeout=90s")
    assert "only copy of the volumes of default/notes" in cluster.run("restore", fails=True, confirm="talos").text
    assert cluster.site.nodes("reset") == []
    cluster.run("restore", confirm="talos", cluster_discard_volumes="cp-2")
    assert sorted(cluster.site.nodes("reset")) == SERVERS[:2]
    assert cluster.canary_lives()
    assert cluster.config("cp-1")["cluster"]["id"] == discovery_id

    cluster.run("destroy", confirm="talos")
    cluster.run("restore", confirm="talos", talos_version="v1.12.9")  # The backup's version wins.
    assert cluster.site.nodes("recover") == ["cp-1", "cp-1"]
    assert cluster.guests["worker-1"].image["version"] == version
    assert cluster.config("cp-1")["cluster"]["id"] == cluster.config("worker-1")["cluster"]["id"] != discovery_id
    assert cluster.members() == SERVERS[:2]
