"""What kube-vip's pod would do on the node that Kubernetes gives it to: elect a leader, which takes the address."""

import datetime
import json
import socket
import struct
import subprocess

from tests.standins.k3s.config import log
from tests.standins.kubernetes.client import ApiError
from tests.standins.kubernetes.kubelet import Loop, now

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
PODS = "/api/v1/namespaces/kube-system/pods"
LEASE = "plndr-cp-lock"
# Since March 2026; it was 5 before.
DEFAULT_LEASE_SECONDS = 15


class KubeVip(Loop):
    def __init__(self, client, config):
        self.client, self.name = client, config.node_name
        links = json.loads(_ip("-json", "address"))
        self.link = next(link for link in links if any(a["local"] in config.addresses for a in link["addr_info"]))
        self.held = None

    def tick(self):
        try:
            address = self._address()
            leads = address and self._elect()
        except ApiError:
            leads = False
        if self.held and (not leads or self.held != address):
            self._release()
        if leads and not self._stopped.is_set():
            _ip("address", "replace", address, "dev", self.link["ifname"])
            self.held = address
            self._announce(address.partition("/")[0])

    def stop(self):
        super().stop()
        if self.held:
            self._release()
            try:
                self.client.delete(f"{LEASES}/{LEASE}")
            except ApiError as error:
                log(f"kube-vip: the lease is left to expire: {error}")

    def _address(self):
        for found in self.client.get(f"{PODS}?fieldSelector=spec.nodeName={self.name}")["items"]:
            pod = found["spec"]
            container = pod["containers"][0]
            if "kube-vip" not in container["image"] or container.get("args", [])[:1] != ["manager"]:
                continue
            env = {item["name"]: item.get("value") for item in container["env"]}
            needs = {
                "hostNetwork": pod.get("hostNetwork"),
                "capabilities": {"NET_ADMIN", "NET_RAW"} <= set(container["securityContext"]["capabilities"]["add"]),
                "env": all(env.get(name) == "true" for name in ("vip_arp", "cp_enable", "vip_leaderelection")),
                "interface": env.get("vip_interface") in (None, self.link["ifname"]),
                "RBAC": self._may_update_leases(pod["serviceAccountName"]),
            }
            if all(needs.values()):
                self.duration = datetime.timedelta(seconds=int(env.get("vip_leaseduration", DEFAULT_LEASE_SECONDS)))
                return f"{env['address']}/{env['vip_subnet']}"
            log(f"kube-vip cannot run: {needs}", "error")
        return None

    def _may_update_leases(self, account):
        attributes = {"namespace": "kube-system", "group": "coordination.k8s.io", "resource": "leases"}
        spec = {
            "user": f"system:serviceaccount:kube-system:{account}",
            "resourceAttributes": attributes | {"verb": "update"},
        }
        review = self.client.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"]

    def _elect(self):
        spec = {"holderIdentity": self.name, "renewTime": now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
        lease = self.client.find(f"{LEASES}/{LEASE}")
        if lease is None:
            return bool(self.client.create(LEASES, {"metadata": {"name": LEASE}, "spec": spec}))
        age = now() - datetime.datetime.fromisoformat(lease["spec"]["renewTime"])
        if lease["spec"]["holderIdentity"] != self.name and age < self.duration:
            return False
        return bool(self.client.request("PUT", f"{LEASES}/{LEASE}", lease | {"spec": spec}))

    def _release(self):
        address, self.held = self.held, None
        _ip("address", "delete", address, "dev", self.link["ifname"])

    def _announce(self, address):
        """A gratuitous ARP, so that neighbours forget the last holder."""
        mac, everyone = bytes.fromhex(self.link["address"].replace(":", "")), b"\xff" * 6
        packed = socket.inet_aton(address)
        arp = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 1) + mac + packed + everyone + packed
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            raw.bind((self.link["ifname"], 0))
            raw.send(everyone + mac + arp)


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout
