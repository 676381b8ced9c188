"""A real control plane with one stand-in kubelet, and Kiln's installer against it."""

import json
import re

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.changes import as_diff
from ansible_collections.kiln.cluster.plugins.plugin_utils.addons.installer import Installer
from ansible_collections.kiln.cluster.plugins.plugin_utils.addons.standing import Standing
from ansible_collections.kiln.cluster.plugins.plugin_utils.addons.wanted import in_order
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.sensitive import masker_for
from sandbox.commands import run

from tests.integration.kubernetes.test_api import connect, server  # noqa: F401
from tests.lab.charts import HELM
from tests.lab.files import FileServer
from tests.standins.kubernetes.kubelet import Kubelet
from tests.unit.k3s.runs import run_of


class Site:
    """`charts` and `manifests` are the inventory's. Each test has a namespace, which its charts go to."""

    def __init__(self, control_plane, api, folder, namespace):
        self.admin, self.api, self.folder, self.namespace = control_plane.admin, api, folder, namespace
        self.kubeconfig = control_plane.folder / "kubeconfig"
        self.charts, self.manifests, self.variables = {}, {}, {"cluster_ready_timeout": 90}

    def _run(self, **variables):
        charts = {name: {"namespace": self.namespace, **chart} for name, chart in self.charts.items()}
        given = {"cluster_charts": charts, "cluster_manifests": self.manifests, **self.variables, **variables}
        made = run_of(self.folder, **given)
        return made, in_order(made.cluster, lambda: {"name": "lab", "api_port": "6443"})

    def apply(self, *, check=False, **variables):
        """Gives the diff, which is empty if nothing changes."""
        made, addons = self._run(**variables)
        made.check_mode = check
        installer = Installer(made, self.api, lambda: None, masker_for({}, made.inventory, None))
        installer.converge(addons)
        diffs = [as_diff(title, changes) for title, changes in installer.changes.items() if changes]
        return "".join(f"# {diff['after_header']}\n{diff['before']}{diff['after']}" for diff in diffs)

    def status(self):
        made, addons = self._run()
        return {row.name: (row.state, row.ready) for row in Standing(made, self.api).rows(addons)}

    def helm(self, *arguments):
        return run(HELM, *arguments, "--kubeconfig", self.kubeconfig, "--namespace", self.namespace)

    def revisions(self, name):
        return [each["status"] for each in json.loads(self.helm("history", name, "--output=json"))]

    def path(self, plural, name="", group="api/v1"):
        return f"/{group}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def settings(self, name):
        found = self.admin.find(self.path("configmaps", name))
        return found and (found["data"]["version"], json.loads(found["data"]["values"]))


@pytest.fixture(scope="module")
def kubelet(server):  # noqa: F811
    kubelet = Kubelet(server.admin, "node", ["10.0.0.1"], "v1.34.1").start()
    yield kubelet
    kubelet.stop()


@pytest.fixture
def site(server, kubelet, tmp_path):  # noqa: F811
    server.admin.delete("/api/v1/namespaces/kube-system/configmaps/kiln-addons")
    with connect(server, tmp_path) as api:
        yield Site(server, api, tmp_path, re.sub(r"[^a-z0-9]", "-", tmp_path.name.lower()))


@pytest.fixture
def repository(tmp_path):
    with FileServer(tmp_path / "repository") as files:
        yield files
