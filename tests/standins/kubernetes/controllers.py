"""The real kube-controller-manager and kube-scheduler of one control-plane node."""

import threading

from tests.standins.kubernetes.process import Daemon

FLAGS = {
    "secure-port": 0,
    # A node that is switched off keeps its leases until they run out, and tests switch many off.
    "leader-elect-lease-duration": "10s",
    "leader-elect-renew-deadline": "8s",
}


class Controller(Daemon):
    """It ends when it loses its lease, so it is started again, as a static pod or k3s's unit would be."""

    def __init__(self, name, kubeconfig):
        self._name, self._kubeconfig = name, kubeconfig
        self._stopped = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def start(self):
        self._keeper.start()
        return self

    def stop(self):
        self._stopped.set()
        self._keeper.join()

    def _keep(self):
        while not self._stopped.is_set():
            if not self.running:
                log = self._kubeconfig.with_name(f"{self._name}.log")
                self.spawn(self._name, FLAGS | {"kubeconfig": self._kubeconfig}, log)
            self._stopped.wait(2)
        super().stop()


def start_controllers(kubeconfig):
    return [Controller(name, kubeconfig).start() for name in ("kube-controller-manager", "kube-scheduler")]
