"""The controllers that k3s adds to Kubernetes's own."""

import json
import subprocess

import yaml

from tests.standins.k3s.config import ETC, log
from tests.standins.k3s.supervisor import SECRETS
from tests.standins.kubernetes.kubelet import NODES, Loop
from tests.standins.kubernetes.process import program

ETCD_ROLE = "node-role.kubernetes.io/etcd"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
OWNER = "objectset.rio.cattle.io/hash"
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
    """Applies this server's manifests as they change, each as the Addon that is named by what precedes its first dot.

    An Addon deletes the objects that it applied last and no longer has. A deleted file leaves its objects.
    """

    def __init__(self, folder, client):
        self.folder, self.client = folder, client
        self._applied = {}

    def tick(self):
        for path in sorted(self.folder.glob("*")):
            if path.suffix in (".yaml", ".yml", ".json") and self._applied.get(path) != path.stat().st_mtime_ns:
                changed = path.stat().st_mtime_ns
                try:
                    self._deploy(path.name.partition(".")[0], path)
                    self._applied[path] = changed
                except subprocess.CalledProcessError as error:
                    log(f"Failed to process config: {path}: {error.stderr}", "error")

    def _deploy(self, addon, path):
        objects = [found for found in yaml.safe_load_all(path.read_text()) if found]
        for found in objects:
            found["metadata"].setdefault("labels", {})[OWNER] = addon
        # The real Addon is a custom resource, which keeps these kinds in an annotation.
        record = self.client.create(CONFIG_MAPS, {"metadata": {"name": addon}}) or self.client.get(
            f"{CONFIG_MAPS}/{addon}"
        )
        kinds = ",".join({*record.get("data", {}), *(found["kind"] for found in objects)})
        applied = _kubectl("apply", "--server-side", "--force-conflicts", objects=objects)
        self.client.patch(f"{CONFIG_MAPS}/{addon}", {"data": dict.fromkeys(kinds.split(","), "")})
        owned = _kubectl("get", kinds, "--all-namespaces", f"--selector={OWNER}={addon}")
        for uid in owned.keys() - applied.keys():
            meta = owned[uid]["metadata"]
            _kubectl("delete", owned[uid]["kind"], meta["name"], f"--namespace={meta.get('namespace', 'default')}")


def _kubectl(verb, *arguments, objects=None):
    """The objects that it prints, by their uid."""
    command = [program("kubectl"), "--kubeconfig", ETC / "k3s.yaml", "--cache-dir=/run/kubectl", verb, *arguments]
    command += ["--wait=false"] if verb == "delete" else ["--output=json", *(["--filename=-"] if objects else [])]
    done = subprocess.run(command, input=yaml.safe_dump_all(objects or []), capture_output=True, text=True, check=True)
    printed = {"items": []} if verb == "delete" else json.loads(done.stdout)
    return {found["metadata"]["uid"]: found for found in printed.get("items", [printed])}
