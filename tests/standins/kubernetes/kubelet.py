"""What the API sees of a kubelet. No container runs."""

import datetime
import threading

from tests.standins.kubernetes.client import ApiError

NODES = "/api/v1/nodes"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
# A kubelet's network is ready once a pod has put a config here.
CNI_CONFIG = "/etc/cni/net.d"
CAPACITY = {"cpu": "2", "memory": "2Gi", "pods": "110"}


def now():
    return datetime.datetime.now(datetime.UTC)


def parse_taint(text):
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


class Loop:
    """Calls tick() every two seconds on a thread, through any outage of the API."""

    def start(self):
        self._stopped = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def stop(self):
        self._stopped.set()

    def _run(self):
        while not self._stopped.is_set():
            try:
                self.tick()
            except ApiError as error:
                self.last_error = error
            self._stopped.wait(2)


class Kubelet(Loop):
    """Registers once, as a real one does: a deleted Node comes back only when the kubelet restarts."""

    def __init__(self, client, name, addresses, version, *, labels=None, taints=(), cni=True, os_image="Linux"):
        self.client, self.name = client, name
        self._labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})}
        self._taints = list(taints)
        self._ready = "True" if cni else "False"
        self._status = {
            "addresses": [{"type": "InternalIP", "address": address} for address in addresses],
            "nodeInfo": {"kubeletVersion": version, "osImage": os_image},
            "capacity": CAPACITY,
            "allocatable": CAPACITY,
        }
        self._registered = False
        self.missing_images = set()

    def tick(self):
        path = f"{NODES}/{self.name}"
        if not self._registered:
            new = {"metadata": {"name": self.name, "labels": self._labels}, "spec": {"taints": self._taints}}
            self.client.create(NODES, new)
            self.client.patch(path, {"metadata": {"labels": self._labels}})
        node = self.client.find(path)
        if node is None:
            return
        if not self._registered or _ready(node) != self._ready:
            message = "kubelet is posting ready status" if self._ready == "True" else "cni plugin not initialized"
            conditions = [{"type": "Ready", "status": self._ready, "message": message}]
            addresses = [*self._status["addresses"], {"$patch": "replace"}]
            status = self._status | {"conditions": conditions, "addresses": addresses}
            self.client.patch(f"{path}/status", {"status": status})
        self._renew_lease()
        self._registered = True
        self._run_pods()

    def _renew_lease(self):
        lease = {"metadata": {"name": self.name}, "spec": {"renewTime": now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")}}
        if self._registered or not self.client.create(LEASES, lease):
            self.client.patch(f"{LEASES}/{self.name}", lease)

    def _run_pods(self):
        for pod in self.client.get(f"/api/v1/pods?fieldSelector=spec.nodeName={self.name}")["items"]:
            path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
            if "deletionTimestamp" in pod["metadata"]:
                self.client.delete(f"{path}?gracePeriodSeconds=0")
            elif pod["status"]["phase"] not in ("Pending", "Running"):
                continue
            elif hindrance := self._hindrance(pod["spec"]):
                self._warn(pod, *hindrance)
            else:
                volumes = pod["spec"].get("volumes", [])
                if any(volume.get("hostPath", {}).get("path") == CNI_CONFIG for volume in volumes):
                    self._ready = "True"
                if _ready(pod) != "True":
                    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                    self.client.patch(f"{path}/status", {"status": running | {"podIP": "10.42.0.2"}})

    def _hindrance(self, spec):
        if self._ready != "True" and not spec.get("hostNetwork"):
            return "NetworkNotReady", "network is not ready: cni plugin not initialized"
        if (image := spec["containers"][0]["image"]) in self.missing_images:
            return "Failed", f'Failed to pull image "{image}": not found'
        return None

    def _warn(self, pod, reason, message):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        event = {"type": "Warning", "reason": reason, "message": message}
        event["involvedObject"] = {"kind": "Pod", "name": name, "namespace": namespace}
        self.client.create(f"/api/v1/namespaces/{namespace}/events", event | {"metadata": {"name": f"{name}.1"}})


def _ready(thing):
    return next((c["status"] for c in thing["status"].get("conditions", []) if c["type"] == "Ready"), None)
