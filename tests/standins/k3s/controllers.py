"""The controllers that k3s adds to Kubernetes's own."""

import subprocess

from tests.standins.k3s.config import ETC, log
from tests.standins.k3s.supervisor import SECRETS
from tests.standins.kubernetes.kubelet import NODES, Loop
from tests.standins.kubernetes.process import program

ETCD_ROLE = "node-role.kubernetes.io/etcd"
FINALIZER = "wrangler.cattle.io/node"


class NodeRemoval(Loop):
    """A deleted Node takes its etcd member with it, and owns its password, which the garbage collector then takes."""

    def __init__(self, server):
        self.server, self.client = server, server.api.admin

    def tick(self):
        for node in self.client.get(NODES)["items"]:
            meta = node["metadata"]
            path = f"{NODES}/{meta['name']}"
            if "deletionTimestamp" in meta:
                self._remove_member(meta.get("annotations", {}).get("etcd.k3s.cattle.io/node-name"))
                self.client.patch(path, {"metadata": {"finalizers": None, "uid": meta["uid"]}})
            elif FINALIZER not in meta.get("finalizers", []):
                owner = {"apiVersion": "v1", "kind": "Node", "name": meta["name"], "uid": meta["uid"]}
                if self.client.find(secret := f"{SECRETS}/{meta['name']}.node-password.k3s"):
                    self.client.patch(secret, {"metadata": {"ownerReferences": [owner]}})
                self.client.patch(path, {"metadata": {"finalizers": [FINALIZER]}})

    def _remove_member(self, name):
        for member in self.server.etcd.members() if name else []:
            if member.get("name") == name:
                self.server.etcd.remove(member["ID"])


class Manifests(Loop):
    """Applies this server's manifests as they change. A deleted file leaves its objects."""

    def __init__(self, folder):
        self.folder = folder
        self._applied = {}

    def tick(self):
        for path in sorted(self.folder.glob("*")):
            if path.suffix in (".yaml", ".yml", ".json") and self._applied.get(path) != path.stat().st_mtime_ns:
                self._applied[path] = path.stat().st_mtime_ns
                apply = ["apply", "--server-side", "--force-conflicts", "--filename", path]
                done = subprocess.run(
                    [program("kubectl"), "--kubeconfig", ETC / "k3s.yaml", "--cache-dir=/run/kubectl", *apply],
                    capture_output=True,
                    text=True,
                )
                if done.returncode:
                    log(f"Failed to process config: {path}: {done.stderr}", "error")
                    del self._applied[path]
