"""A pod that really runs: the kubelet, containerd and runc in an emulated guest, beside a server in a container."""

import json

import pytest
from sandbox.commands import wait_for
from sandbox.guest_disk import guest_image

from tests.integration.k3s.cluster import on_libvirt
from tests.standins.k3s import bundle

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

PATIENCE = 900


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pod")
    patient = dict.fromkeys(("vm_boot_timeout", "cluster_ready_timeout", "cluster_drain_timeout"), PATIENCE)
    with on_libvirt(
        folder, "server-1", emulated={"agent-1"}, cluster_schedule_on_control_plane=False, **patient
    ) as lab:
        lab.add(
            "agent-1",
            vm_image={"url": guest_image()},
            vm_memory="1G",
            vm_disk="4G",
            k3s_binary=bundle.write_binary(folder / "k3s-bundle"),
            k3s_images=[bundle.write_images(folder / "images.tar")],
        )
        lab.run("site", timeout=2 * PATIENCE)
        container = {"name": "web", "image": bundle.WEB_IMAGE, "imagePullPolicy": "Never"}
        pod = {"terminationGracePeriodSeconds": 1, "containers": [container]}
        labels = {"app": "web"}
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
        lab.kubectl("create", "-f-", input=json.dumps(deployment))
        yield lab


def serving_pod(cluster):
    """The Deployment's one pod, once it has answered with its own /etc/hostname."""

    def running():
        return [pod for pod in cluster.get("pods")["items"] if pod["status"]["phase"] == "Running"]

    (pod,) = wait_for(running, "a running pod", seconds=PATIENCE)
    fetch = f"curl --silent --retry 9 --retry-connrefused http://{pod['status']['podIP']}/hostname"
    assert cluster.ssh("agent-1", fetch) == pod["metadata"]["name"]
    return pod["metadata"]["name"]


def test_the_node_is_ready_on_the_kubelets_own_word(cluster):
    status = cluster.nodes()["agent-1"]["status"]
    (ready,) = (condition for condition in status["conditions"] if condition["type"] == "Ready")
    assert (ready["status"], ready["reason"]) == ("True", "KubeletReady")
    assert status["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://")
    assert status["nodeInfo"]["bootID"] == cluster.ssh("agent-1", "cat /proc/sys/kernel/random/boot_id")


def test_a_rolling_restart_evicts_the_pod_and_sees_it_return(cluster):
    first = serving_pod(cluster)
    cluster.host("agent-1")["k3s_config"] = {"kubelet-arg": ["max-pods=77"]}
    assert "restart agent-1" in cluster.run("site", cluster_allow_restart=True, timeout=PATIENCE).text

    assert first not in cluster.kubectl("get", "pods")
    assert "Killing" in cluster.kubectl("get", "events", f"--field-selector=involvedObject.name={first}")
    assert serving_pod(cluster) != first
    assert cluster.nodes()["agent-1"]["status"]["capacity"]["pods"] == "77"
    assert cluster.ready_nodes() == {"server-1", "agent-1"}
    assert cluster.run("site").changed == 0
