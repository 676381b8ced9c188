"""What a configured node runs: etcd and kube-apiserver, both real, a little of a kubelet, and the VIP."""

import base64
import threading
import time
import traceback
from contextlib import suppress

from tests.standins.kubernetes.apiserver import ApiServer
from tests.standins.kubernetes.client import ApiError, Client
from tests.standins.kubernetes.etcd import Etcd, EtcdMember
from tests.standins.kubernetes.kubelet import Kubelet
from tests.standins.kubernetes.pki import trusting
from tests.standins.talos import network
from tests.standins.talos.resources import COMPONENTS, CREATED, DESTROYED, SERVICE
from tests.standins.talos.trustd import request_credentials

PODS = "/api/v1/namespaces/kube-system/pods"
MOUNT_DELAY = 1.5
POD_DELAY = 3  # For so long, a static pod outlives the config that it was started with.
GAVE_UP = (
    "Failed to run pre stage: failed to build initial etcd cluster: failed to build cluster arguments: "
    "2 error(s) occurred:\n\tno controlplane endpoints discovered yet\n\ttimeout"
)


class WildcardApiServer(ApiServer):
    """Listens on every address, so that it also answers at the VIP."""

    def spawn(self, name, flags, log):
        super().spawn(name, flags | {"bind-address": "0.0.0.0"}, log)


class Services:
    def __init__(self, node, credentials):
        self.node, self.credentials = node, credentials
        address = network.addresses(node.config.get("cluster.etcd.advertisedSubnets", ()))[0]
        self.etcd = EtcdMember(node.hostname.partition(".")[0], address, node.disk / "etcd")
        self._address, self._addresses = address, network.addresses()
        self._apiserver = self._kubelet = None
        self._applied, self._serving = {"authorities": self._authorities()}, None
        self._healthy = self._left = self._stopped = False
        self._booted = time.monotonic()
        self._etcd_lock = threading.Lock()

    @property
    def var_is_mounted(self):
        """The API answers before /var is there, and until then a member looks like a node without data."""
        return time.monotonic() - self._booted > MOUNT_DELAY

    @property
    def _gave_up(self):
        """Only a reboot or a bootstrap starts etcd again. The file stands for half an hour without a cluster."""
        return (self.node.disk / "etcd-gave-up").exists() and not self.etcd.has_data

    def states(self):
        """State, health and last event, by service."""
        states = {"apid": ("Running", True, "Health check successful")}
        if not self.node.config.control_plane:
            return states
        if not self.var_is_mounted:
            return states | {"etcd": ("Waiting", False, 'Waiting for volume "/var/lib" to be mounted')}
        if self.etcd.running:
            verdict = "successful" if self._healthy else "failed: context deadline exceeded"
            return states | {"etcd": ("Running", self._healthy, f"Health check {verdict}")}
        if self._left:
            return states | {"etcd": ("Finished", False, "Service finished successfully")}
        if self._gave_up:
            return states | {"etcd": ("Failed", False, GAVE_UP)}
        return states | {"etcd": ("Preparing", False, "Running pre state")}

    def run(self):
        time.sleep(MOUNT_DELAY)
        steps = [self._follow_authorities, self._run_kubelet]
        if self.node.config.control_plane:
            steps += [self._run_etcd, self._run_apiserver, self._run_static_pods, self._elect_vip]
        for step in steps:
            threading.Thread(target=self._repeat, args=(step,), daemon=True).start()
        threading.Event().wait()

    def stop(self):
        self._stopped = True
        (self.node.disk / "etcd-gave-up").unlink(missing_ok=True)
        self._hold_vip(False)
        for service in (self._kubelet, self._apiserver, self.etcd):
            if service:
                service.stop()

    def bootstrap(self, snapshot):
        """As on Talos, nothing here asks whether the peers already have a cluster."""
        with self._etcd_lock:
            if snapshot:
                self.etcd.restore(snapshot)
            self.etcd.start()

    def restart_kubelet(self):
        self._applied.pop("kubelet", None)

    def forget_etcd(self):
        self._left = True
        self.etcd.stop()
        self.etcd.wipe()

    def _repeat(self, step):
        while not self._stopped:
            try:
                with suppress(ApiError):
                    step()
            except Exception:
                traceback.print_exc()
            time.sleep(1)

    def _changed(self, subject, settings):
        before, self._applied[subject] = self._applied.get(subject), settings
        return before != settings

    def _authorities(self):
        return [self.node.config.trusted(section) for section in ("machine", "cluster")]

    def _follow_authorities(self):
        if self._changed("authorities", self._authorities()):
            # apid follows a new config in its own time, and a worker's must ask trustd first.
            time.sleep(self.node.hardware.get("apid_delay", 0))
            self.credentials = request_credentials(self.node)
            self.node.server.use(self.credentials["api"], self.node.config.trusted("machine"))
            self.restart_kubelet()

    def _run_etcd(self):
        if self._left or self.etcd.was_removed:
            self._healthy = False
        elif self.etcd.running:
            self._healthy = _has_quorum(self.etcd.url)
        elif self.etcd.has_data:
            with self._etcd_lock:
                if not self.etcd.running:
                    self.etcd.start()
        elif url := next(filter(_has_quorum, self._etcd_urls()), None):
            peer = Etcd(url)
            for member in peer.members():
                if member.get("name") == self.etcd.name:  # Talos drops its own earlier self.
                    peer.remove(member["ID"])
            self.etcd.join(url)
            self.node.record("join")

    def _etcd_urls(self):
        config = self.node.config
        if self._gave_up:
            return []
        if not config.get("cluster.discovery.enabled"):  # Then only the API at the endpoint can name the peers.
            tls = trusting(config.trusted("cluster"), self.credentials["kubelet"])
            Client(config.endpoint.geturl(), tls, timeout=2).get("/readyz")
        peers = [peer for peer in self.node.peers() if peer["control_plane"] and peer["name"] != self.node.name]
        return [f"http://{peer['etcd']}:2379" for peer in peers]

    def _apiserver_settings(self):
        config = self.node.config
        hosts = [*self._addresses, config.endpoint.hostname, *config.get("cluster.apiServer.certSANs", [])]
        return hosts, config.get("cluster.apiServer"), config.trusted("cluster")

    def _run_apiserver(self):
        config, settings = self.node.config, self._apiserver_settings()
        if not self._healthy or not (self._changed("apiserver", settings) or not self._apiserver.running):
            return
        if self._apiserver:
            time.sleep(POD_DELAY)
            self._apiserver.stop()
        key = base64.b64decode(config.get("cluster.serviceAccount.key")).decode()
        self._apiserver = WildcardApiServer(
            *(self.node.disk, self._address, self.etcd.url),
            ca=config.authority("cluster"),
            accepted=config.trusted("cluster"),
            service_account_key=key,
            hosts=settings[0],
            flags=dict.fromkeys(("service-account-issuer", "api-audiences"), config.endpoint.geturl())
            | config.get("cluster.apiServer.extraArgs", {}),
        )
        self._apiserver.start()
        self._serving = settings

    def _run_static_pods(self):
        """The mirror pods, which show the config that each component was started with."""
        versions = dict(self.node.resources.versions)
        if not self._kubelet or self._serving != self._apiserver_settings():
            return
        client = self._apiserver.admin
        for name, (_, _, section) in COMPONENTS.items():
            version, pod_name = str(versions[name]), f"{name}-{self._kubelet.name}"
            if self._applied.get(name) == version:
                continue
            annotations = {"talos.dev/config-version": version, "kubernetes.io/config.mirror": name}
            container = {"name": name, "image": self.node.config.get(f"cluster.{section}.image")}
            pod = {
                "metadata": {"name": pod_name, "labels": {"k8s-app": name}, "annotations": annotations},
                "spec": {"nodeName": self._kubelet.name, "containers": [container]},
            }
            client.delete(f"{PODS}/{pod_name}?gracePeriodSeconds=0")
            client.post(PODS, pod)
            ready = [{"type": "Ready", "status": "True"}]
            status = {"phase": "Running", "hostIP": self._address, "conditions": ready}
            client.patch(f"{PODS}/{pod_name}/status", {"status": status})
            self._applied[name] = version

    def _run_kubelet(self):
        config = self.node.config
        if self._kubelet and "kubelet" in self._applied:
            self._kubelet.client = self._balance(self._kubelet.client)
        if self._applied.get("kubelet") == (config.machine["kubelet"], config.get("machine.nodeLabels")):
            return
        client = self._balance(None)
        if self._kubelet:
            self._kubelet.stop()
            self.node.resources.notify(SERVICE, "kubelet", DESTROYED)
        labels = dict(config.get("machine.nodeLabels", {}))
        taints = list(config.get("machine.kubelet.extraConfig.registerWithTaints", []))
        if config.control_plane:
            labels["node-role.kubernetes.io/control-plane"] = ""
            if not config.get("cluster.allowSchedulingOnControlPlanes"):
                taints.append({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"})
        self._kubelet = Kubelet(
            client,
            self.node.nodename,
            network.addresses(config.get("machine.kubelet.nodeIP.validSubnets", ())),
            config.get("machine.kubelet.image").rpartition(":")[2],
            labels=labels,
            taints=taints,
            cni=config.get("cluster.network.cni.name") != "none",
            os_image=f"Talos ({self.node.running_image['version']})",
        ).start()
        self._applied["kubelet"] = config.machine["kubelet"], config.get("machine.nodeLabels")
        self.node.resources.notify(SERVICE, "kubelet", CREATED)

    def _balance(self, current):
        """KubePrism: a client of any API server that is ready."""
        with suppress(ApiError):
            if current and current.get("/readyz/etcd"):
                return current
        context = trusting(self.node.config.trusted("cluster"), self.credentials["kubelet"])
        for peer in self.node.peers():
            with suppress(ApiError):
                client = Client(f"https://{peer['etcd']}:6443", context, timeout=5)
                if peer["control_plane"] and client.get("/readyz"):
                    return client
        raise ApiError(0, "no API server is ready")

    def _elect_vip(self):
        """The VIP is a lease in etcd, so without a quorum nobody holds it."""
        held = False
        try:
            if self._healthy and self._apiserver and network.vips(self.node.config):
                self._apiserver.admin.get("/readyz/etcd")
                holder, _, renewed = self.etcd.api.values("/talos/vip").get("/talos/vip", " 0").partition(" ")
                if holder == self.node.name or time.time() - float(renewed) > 5:
                    self.etcd.api.put("/talos/vip", f"{self.node.name} {time.time()}")
                    held = holder == self.node.name
        finally:
            self._hold_vip(held and not self._stopped)

    def _hold_vip(self, held):
        if self._changed("vip", held):
            for vip, link in network.vips(self.node.config).items():
                network.hold_vip(link, vip, held)


def _has_quorum(url):
    try:
        Etcd(url).values("/health")
    except ApiError:
        return False
    return True
