"""A real kube-apiserver, with the real controller manager and scheduler beside it."""

from pathlib import Path

from tests.standins.kubernetes.client import Client
from tests.standins.kubernetes.controllers import start_controllers
from tests.standins.kubernetes.pki import kubeconfig, trusting
from tests.standins.kubernetes.process import Daemon


class ApiServer(Daemon):
    def __init__(
        self,
        folder,
        address,
        etcd_url,
        *,
        ca,
        service_account_key,
        client_ca=None,
        accepted=None,
        hosts=(),
        port=6443,
        flags=None,
    ):
        """`ca` signs the server's certificate, for `address` and `hosts`. Clients' come from `client_ca` or `ca`,
        or from any of the certificates in `accepted`.
        """
        self.url = f"https://{address}:{port}"
        self.folder = Path(folder)
        client_ca = client_ca or ca
        serving = ca.issue("kube-apiserver", hosts=[address, *hosts])
        self._files = {
            "tls-cert-file": serving.cert,
            "tls-private-key-file": serving.key,
            "client-ca-file": accepted or client_ca.cert,
            "service-account-key-file": service_account_key,
            "service-account-signing-key-file": service_account_key,
        }
        self._flags = {
            "bind-address": address,
            "secure-port": port,
            "etcd-servers": etcd_url,
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-cluster-ip-range": "10.43.0.0/16",
            "authorization-mode": "RBAC",
            "anonymous-auth": "false",
            "allow-privileged": "true",
            # There may be no default route to take an address from. Nothing connects to this one.
            "advertise-address": "192.0.2.1",
            "endpoint-reconciler-type": "none",
            "enable-priority-and-fairness": "false",
            "watch-cache": "false",
            **(flags or {}),
        }
        admin = client_ca.issue("system:admin", ["system:masters"])
        self.admin = Client(self.url, trusting(ca.cert, admin))
        self._kubeconfig = kubeconfig(self.url, ca.cert, admin)
        self._controllers = []

    def start(self, timeout=180):
        """Returns once it is ready."""
        self.folder.mkdir(parents=True, exist_ok=True)
        paths = {flag: self.folder / f"{flag}.pem" for flag in self._files}
        for flag, path in paths.items():
            path.write_text(self._files[flag])
        self.spawn("kube-apiserver", self._flags | paths, self.folder / "kube-apiserver.log")
        self.wait_for(lambda: self.admin.get("/readyz"), timeout)
        self.wait_for(lambda: self.admin.get("/api/v1/namespaces/kube-node-lease"), timeout)
        (self.folder / "kubeconfig").write_text(self._kubeconfig)
        self._controllers = start_controllers(self.folder / "kubeconfig")

    def stop(self):
        for controller in self._controllers:
            controller.stop()
        super().stop()
