"""A Talos cluster as its makers' guide builds it: with talosctl alone, on machines that wait in maintenance mode."""

import threading
from contextlib import contextmanager

import yaml
from sandbox.commands import wait_for

from tests.lab.project import PROGRAMS

VERSION, KUBERNETES = "v1.12.6", "v1.34.1"


class ForeignCluster:
    def __init__(self, folder, namespace, name, endpoint, schema="v1.11"):
        """A schema before v1.12 gives configs of one document, as a cluster has that was made before it."""
        self.folder, self.namespace, self.addresses = folder, namespace, {}
        folder.mkdir()
        self.secrets, self.talosconfig, self.kubeconfig = (folder / n for n in ("secrets.yaml", "talosconfig", "kube"))
        self._run("gen", "secrets", "--output-file", self.secrets)
        self._generate = ("gen", "config", name, endpoint, "--with-secrets", self.secrets, "--talos-version", schema)
        self._run(*self._generate, "--output-types=talosconfig", "--output", self.talosconfig)

    def install(self, name, address, role, *patches, installer=f"ghcr.io/siderolabs/installer:{VERSION}"):
        file = self.folder / f"{name}.yaml"
        arguments = [*self._generate, f"--output-types={role}", "--output", file, "--kubernetes-version", KUBERNETES]
        flag = "--config-patch-control-plane" if role == "controlplane" else "--config-patch-worker"
        arguments += ["--install-image", installer, *(f"{flag}={yaml.safe_dump(patch)}" for patch in patches)]
        self._run(*arguments)
        self.until("apply-config", "--insecure", "--nodes", address, "--file", file)
        self.addresses[name] = address

    def bootstrap(self, name):
        address = self.addresses[name]
        self.talosctl("config", "endpoint", address)
        self.until("bootstrap", "--nodes", address)
        self.until("kubeconfig", "--nodes", address, self.kubeconfig)
        wait_for(lambda: self.node_names() and len(self.node_names()) == len(self.addresses), "Nodes", seconds=240)

    def talosctl(self, *arguments):
        return self._run("--talosconfig", self.talosconfig, *arguments)

    def until(self, *arguments):
        command = (PROGRAMS / "talosctl", "--talosconfig", self.talosconfig, *arguments)
        wait_for(lambda: self.namespace.attempt(*command).returncode == 0, " ".join(map(str, arguments)), seconds=120)

    def kubectl(self, *arguments):
        options = ("--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache", "--request-timeout=20s")
        return self.namespace.attempt(PROGRAMS / "kubectl", *options, *arguments)

    def node_names(self):
        return {line.removeprefix("node/") for line in self.kubectl("get", "nodes", "-oname").stdout.split()}

    def identity(self):
        """What a restart or a new member would change: each node's boot id, and etcd's members with their ids."""
        read = ("read", "/proc/sys/kernel/random/boot_id")
        boots = {name: self.talosctl(*read, "-e", each, "-n", each) for name, each in self.addresses.items()}
        members = self.talosctl("etcd", "members", "--nodes", next(iter(self.addresses.values())))
        return boots, sorted(members.splitlines())

    @contextmanager
    def answering(self):
        """Fails if the Kubernetes API at the cluster's endpoint misses a single request meanwhile."""
        answers, done = [], threading.Event()

        def ask():
            while not done.wait(1):
                answers.append(self.kubectl("get", "--raw", "/version"))

        thread = threading.Thread(target=ask)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        assert answers
        assert [answer.stderr for answer in answers if answer.returncode] == []

    def secret_values(self):
        bundle = yaml.safe_load(self.secrets.read_text())
        keys = [pair["key"] for pair in bundle["certs"].values()]
        return [*keys, *bundle["secrets"].values(), bundle["trustdinfo"]["token"], bundle["cluster"]["secret"]]

    def _run(self, *arguments):
        return self.namespace.run(PROGRAMS / "talosctl", *arguments)
