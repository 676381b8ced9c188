"""The part that every node runs: prove itself to a server, then be a kubelet."""

import base64
import json
import os
import secrets
import ssl
import time
from pathlib import Path

from tests.standins.k3s.config import Fatal, default_address, log
from tests.standins.k3s.runtime import Runtime
from tests.standins.kubernetes.client import ApiError, Client
from tests.standins.kubernetes.kubelet import Kubelet, parse_taint
from tests.standins.kubernetes.pki import Credential, kubeconfig, trusting

NODE_PASSWORD = Path("/etc/rancher/node/password")


def persist(attempt):
    """k3s never gives up on a server: it logs, and tries again."""
    while True:
        try:
            return attempt()
        except ApiError as error:
            log(f"Waiting to retry: {error}", "error")
        time.sleep(1)


def supervisor_client(url, token, user, headers=None):
    """Fetch the CA unverified, hold it to the token's hash, and from then on verify. Returns the client and CA."""
    ca_cert = Client(url, ssl._create_unverified_context(), timeout=5).get("/cacerts")
    token.verify(ca_cert)
    if not token.ca_hash:
        log("Cluster CA certificate is not trusted by the host CA bundle, but the token has no CA hash", "warning")
    basic = base64.b64encode(f"{user}:{token.password}".encode()).decode()
    return Client(url, trusting(ca_cert), {"Authorization": f"Basic {basic}", **(headers or {})}), ca_cert


class LoadBalancer(Client):
    """An agent's own load balancer: it remembers every server, across restarts, and uses one that answers."""

    def __init__(self, config, first_url):
        self._file = config.data_dir / "agent/etc/k3s-agent-load-balancer.json"
        remembered = json.loads(self._file.read_text()) if self._file.exists() else {}
        self.urls = [first_url, *remembered.get("ServerAddresses", [])]
        self.context = self._client = None

    def rotate(self):
        self.urls.append(self.urls.pop(0))
        self._client = None

    def request(self, *request):
        self._client = self._client or Client(self.urls[0], self.context, timeout=5)
        try:
            return self._client.request(*request)
        except ApiError as error:
            if error.status in (0, 500, 502, 503, 504):
                self.rotate()
            raise

    def learn(self):
        servers = [f"https://{server}" for server in self.get("/v1-k3s/apiservers")]
        self.urls += [url for url in servers if url not in self.urls]
        write(self._file, json.dumps({"ServerAddresses": servers}))


def start_agent(config, url, token, labels=None):
    """Returns what runs, whose check() raises Fatal once it has died."""
    if not url or not token:
        raise Fatal("--server and --token are required")
    balancer = LoadBalancer(config, url)
    settings, ca_cert, credential = persist(lambda: _enrol(config, balancer, token))
    flannel = settings["FlannelBackend"]
    if flannel != "none":
        if not config.text("flannel-iface"):
            default_address()
        write(config.data_dir / "agent/etc/flannel/net-conf.json", json.dumps({"Backend": {"Type": flannel}}))
    if os.environ.get("STANDIN_RUNTIME") == "real":
        return Runtime(config, kubeconfig(balancer.urls[0], ca_cert, credential)).start()
    balancer.context = trusting(ca_cert, credential)
    agent = Agent(
        balancer,
        config.node_name,
        config.addresses,
        os.environ["STANDIN_VERSION"],
        labels=dict(label.split("=", 1) for label in config.items("node-label")) | (labels or {}),
        taints=map(parse_taint, config.items("node-taint")),
        cni=flannel != "none",
    )
    persist(agent.tick)
    return agent.start()


class Agent(Kubelet):
    def tick(self):
        super().tick()
        self.client.learn()

    def check(self):
        """It has no process that could die."""


def _enrol(config, balancer, token):
    if not NODE_PASSWORD.exists():
        write(NODE_PASSWORD, secrets.token_hex(16) + "\n")
    identity = {"k3s-Node-Name": config.node_name, "k3s-Node-Password": NODE_PASSWORD.read_text().strip()}
    try:
        supervisor, ca_cert = supervisor_client(balancer.urls[0], token, "node", identity)
        credential = Credential(**supervisor.get("/v1-k3s/client-kubelet.crt"))
        settings = supervisor.get("/v1-k3s/config")
    except ApiError:
        balancer.rotate()
        raise
    write(config.data_dir / "agent/server-ca.crt", ca_cert)
    write(config.data_dir / "agent/client-kubelet.crt", credential.cert)
    return settings, ca_cert, credential


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text(text)
