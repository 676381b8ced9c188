"""A Talos recipe on a private hypervisor, with stand-in nodes."""

import io
import json
from contextlib import ExitStack

import pycdlib
import yaml

from tests.lab.guests import Guests
from tests.lab.images import idle_image
from tests.lab.project import PROGRAMS, Project
from tests.lab.watcher import Watcher
from tests.standins.talos.factory import ImageFactory
from tests.standins.talos.guests import TalosSite

# Nodes are up in seconds here, so a test of one that is down need not wait long.
PATIENCE = {"vm_boot_timeout": 90, "cluster_ready_timeout": 180}


class TalosLab(ExitStack):
    def __init__(self, example, folder, namespace, disk_device="/dev/vda"):
        super().__init__()
        self.namespace = namespace
        self.site = self.enter_context(TalosSite(disk_device))
        self.guests = self.enter_context(Guests(self.site.guest))
        images = {"qcow2": idle_image().read_bytes(), "iso": installer_iso()}
        self.factory = self.enter_context(ImageFactory(images, namespace))
        self.project = Project.from_example(example, folder, namespace, talos_factory_url=self.factory.url, **PATIENCE)
        self.project.vars["talos_version"] = "v1.12.6"  # With patch releases left to upgrade to.
        self.run, self.kubectl = self.project.run, self.project.kubectl

    def watch(self, hypervisor):
        self.watcher = self.enter_context(Watcher(hypervisor, self.guests))
        return self

    def set(self, host, **variables):
        """Replace the host's own variables."""
        self.project.write(f"inventory/host_vars/{host}.yml", variables)

    def talosctl(self, *arguments, **options):
        return self.namespace.run(
            PROGRAMS / "talosctl", "--talosconfig", self.project.state / "talosconfig", *arguments, **options
        )

    def nodes(self):
        return {node["metadata"]["name"]: node for node in json.loads(self.kubectl("get", "nodes", "-ojson"))["items"]}

    def ready(self):
        conditions = {name: node["status"]["conditions"] for name, node in self.nodes().items()}
        return {name for name, listed in conditions.items() if any(c["status"] == "True" for c in listed)}

    def members(self):
        return sorted(line.split()[2] for line in self.talosctl("etcd", "members").splitlines()[1:])

    def config(self, name):
        """The main document of the config that the node has stored."""
        return next(yaml.safe_load_all(self.guests[name].config))

    def secrets(self):
        """Every secret value of the Talos bundle."""
        bundle = yaml.safe_load((self.project.state / "secrets.yml").read_text())["sections"]["talos"]
        keys = [pair["key"] for pair in bundle["certs"].values()]
        return [*keys, *bundle["secrets"].values(), bundle["trustdinfo"]["token"], bundle["cluster"]["secret"]]

    def write_canary(self):
        self.kubectl("create", "configmap", "canary", "--from-literal=song=tweet")

    def canary_lives(self):
        return self.kubectl("get", "configmap", "canary", "-ojsonpath={.data.song}") == "tweet"


def installer_iso():
    iso = pycdlib.PyCdlib()
    iso.new(vol_ident="TALOS")
    content = io.BytesIO()
    iso.write_fp(content)
    return content.getvalue()
