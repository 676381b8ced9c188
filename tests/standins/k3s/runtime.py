"""The real containerd, runc and kubelet, as k3s starts them. Only the bundle's launcher asks for them."""

import json
import subprocess
from pathlib import Path

from tests.standins.k3s.config import Fatal, log
from tests.standins.kubernetes.client import ApiError
from tests.standins.kubernetes.kubelet import parse_taint
from tests.standins.kubernetes.process import Daemon, program

SOCKET = Path("/run/k3s/containerd/containerd.sock")
PAUSE_IMAGE = "docker.io/rancher/mirrored-pause:3.6"
CONTAINERD_CONFIG = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
cni = {{bin_dir = "{programs}", conf_dir = "{networks}"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{SystemdCgroup = true}}
"""
# Flannel's place is taken by the plugin that it delegates to, so pods reach only their own node.
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "cbr0",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "cni0",
            "isGateway": True,
            "ipam": {"type": "host-local", "subnet": "10.42.1.0/24"},
        }
    ],
}
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
}


class Runtime:
    def __init__(self, config, kubeconfig):
        if subprocess.run(["systemd-detect-virt"], capture_output=True, text=True).stdout != "qemu\n":
            raise Fatal("a kubelet takes over its machine, so this one runs only in an emulated guest")
        self.config, self.kubeconfig = config, kubeconfig
        self.folder = config.data_dir / "agent"
        self.containerd, self.kubelet = Daemon(), Daemon()

    def start(self):
        self._start_containerd()
        for archive in sorted(self.folder.glob("images/*.tar")):
            log(f"Importing images from {archive}")
            self._ctr("images", "import", archive)
        self._start_kubelet()
        return self

    def check(self):
        for daemon in (self.containerd, self.kubelet):
            if not daemon.running:
                raise Fatal(f"{daemon.process.args} exited: {daemon.log()[-1500:]}")

    def _start_containerd(self):
        networks = self._write("etc/cni/net.d/10-flannel.conflist", json.dumps(NETWORK)).parent
        settings = CONTAINERD_CONFIG.format(
            pause=PAUSE_IMAGE, programs=Path(program("bridge")).parent, networks=networks
        )
        flags = {"config": self._write("etc/containerd/config.toml", settings), "address": SOCKET}
        flags |= {"root": self.folder / "containerd", "state": SOCKET.parent}
        self.containerd.spawn("containerd", flags, self.folder / "containerd/containerd.log")
        self.containerd.wait_for(lambda: self._ctr("version"), timeout=300)

    def _start_kubelet(self):
        taints = [parse_taint(taint) for taint in self.config.items("node-taint")]
        flags = {
            "config": self._write("etc/kubelet.json", json.dumps(KUBELET_CONFIG | {"registerWithTaints": taints})),
            "kubeconfig": self._write("kubelet.kubeconfig", self.kubeconfig),
            "hostname-override": self.config.node_name,
            "node-ip": ",".join(self.config.addresses),
            **dict(argument.split("=", 1) for argument in self.config.items("kubelet-arg")),
        }
        self.kubelet.spawn("kubelet", flags, self.folder / "kubelet.log")

    def _ctr(self, *arguments):
        done = subprocess.run(["ctr", f"--address={SOCKET}", "--namespace=k8s.io", *arguments], capture_output=True)
        if done.returncode:
            raise ApiError(0, done.stderr.decode())

    def _write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path
