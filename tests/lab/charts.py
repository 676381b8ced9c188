"""Small charts, and a repository of them that the real Helm has packed and indexed."""

import yaml
from sandbox.commands import run

from tests.lab.project import PROGRAMS
from tests.standins.kubernetes.kubelet import CNI_CONFIG

HELM = PROGRAMS / "helm"
SETTINGS = """
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}"}
data: {version: "{{ .Chart.Version }}", values: {{ toJson .Values | quote }}}
"""


def workload(name, kind="Deployment", image="app:1", **pod):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}], **pod}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def definition(kind, group="example.test"):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def write_chart(folder, *templates, version="1.0.0", crds=()):
    """Each has a ConfigMap of the release's name, with the chart's version and its values."""
    files = {"Chart.yaml": {"apiVersion": "v2", "name": folder.name, "version": version}}
    files |= {f"templates/{number}.yaml": each for number, each in enumerate([SETTINGS, *templates])}
    files |= {f"crds/{number}.yaml": each for number, each in enumerate(crds)}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else yaml.safe_dump(content, width=1000))
    return str(folder)


def write_cni(folder):
    volumes = [{"name": "config", "hostPath": {"path": CNI_CONFIG}}]
    agent = workload("cni", "DaemonSet", hostNetwork=True, tolerations=[{"operator": "Exists"}], volumes=volumes)
    return write_chart(folder, agent)


def publish(server, chart):
    """Gives the repository's URL."""
    run(HELM, "package", chart, "--destination", server.folder)
    run(HELM, "repo", "index", server.folder)
    return server.url("")
