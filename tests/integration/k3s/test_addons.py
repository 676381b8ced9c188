"""A k3s cluster whose CNI is one of its charts, from `site.yml` to `destroy`."""

import json
import os
import signal

import yaml
from sandbox.commands import wait_for

from tests.lab.charts import definition, publish, workload, write_chart, write_cni
from tests.lab.files import FileServer

from .cluster import on_libvirt

FACTS = {name: f"${{kiln.{name}}}" for name in ("name", "endpoint", "api_host", "api_port", "pod_subnet", "dns_domain")}


def test_one_run_ends_in_ready_nodes_and_running_charts(tmp_path):
    config = {"flannel-backend": "none", "cluster-cidr": "10.52.0.0/16"}
    with (
        on_libvirt(tmp_path, "server-1", k3s_config=config) as cluster,
        FileServer(tmp_path / "repository", cluster.namespace) as repository,
    ):
        repo = publish(repository, write_chart(tmp_path / "app", workload("app"), crds=[definition("Pool")]))
        cluster.vars["cluster_kubeconfig_merge"] = merged = tmp_path / "kube/config"
        cluster.vars["cluster_charts"] = {
            "app": {"repo": repo, "chart": "app", "namespace": "app", "values": {"password": "plain-horse"}},
            "cni": {"chart": write_cni(tmp_path / "cni"), "namespace": "kube-system", "values": FACTS},
        }
        pool = {
            "apiVersion": "example.test/v1",
            "kind": "Pool",
            "metadata": {"name": "lan", "namespace": "app"},
            "size": 1,
        }
        cluster.vars["cluster_manifests"] = {"pool": pool}
        assert "In the cluster: chart app, chart cni, manifest pool." in cluster.run("site", "--check").text

        killed = cluster.start("site")
        wait_for(lambda: "  chart cni" in killed.output or killed.process.poll(), "the second chart", seconds=400)
        assert killed.kill().rc == -signal.SIGKILL, killed.output
        cluster.run("site")

        assert cluster.ready_nodes() == {"server-1"} and cluster.get("pool", "lan", "--namespace=app")
        assert cluster.get("deployment", "app", "--namespace=app")["status"]["availableReplicas"] == 1
        assert json.loads(cluster.get("configmap", "cni", "--namespace=kube-system")["data"]["values"]) == {
            "name": "lab",
            "endpoint": f"https://{cluster.address('server-1')}:6443",
            "api_host": cluster.address("server-1"),
            "api_port": 6443,
            "pod_subnet": "10.52.0.0/16",
            "dns_domain": "cluster.local",
        }
        assert "kiln" not in cluster.kubectl("get", "leases", "--namespace=kube-system")
        assert "server-1" in cluster.kubectl("get", "nodes", "--kubeconfig", os.fspath(merged))
        assert cluster.run("site").changed == 0

        cluster.vars["cluster_charts"]["app"]["values"]["password"] = "plain-battery"
        preview = cluster.run("site", "--check", "--diff", "-vvv")
        assert "ConfigMap app: data.values" in preview.text and "plain-" not in preview.text
        cluster.kubectl("patch", "pool", "lan", "--namespace=app", "--type=merge", '--patch={"size": 2}')
        listed = [(row["name"], row["state"], row["ready"]) for row in cluster.status()["addons"]]
        assert listed == [("app", "to change", True), ("cni", "current", True), ("pool", "to change", True)]

        cluster.run("destroy", confirm="lab")
        left = yaml.safe_load(merged.read_text())
        assert not any(left[key] for key in ("clusters", "users", "contexts", "current-context"))
