"""cosi.resource.State: the resources that `talosctl get` and `talosctl upgrade-k8s` read and watch."""

import json
import queue
from collections import Counter, defaultdict

from tests.standins.talos import network
from tests.standins.talos.server import Refusal
from tests.standins.talos.wire import encode, struct

CREATED, UPDATED, DESTROYED = range(3)
DEFINITION = "ResourceDefinitions.meta.cosi.dev"
MACHINE_CONFIG = "MachineConfigs.config.talos.dev"
EXTENSION = "ExtensionStatuses.runtime.talos.dev"
LINK = "LinkStatuses.net.talos.dev"
SERVICE = "Services.v1alpha1.talos.dev"
KUBELET = "KubeletSpecs.kubernetes.talos.dev"
DISK = "Disks.block.talos.dev"
SECURITY = "SecurityStates.talos.dev"
STATIC_POD = "StaticPods.kubernetes.talos.dev"
AFFILIATE = "Affiliates.cluster.talos.dev"
MANIFEST = "Manifests.kubernetes.talos.dev"
ADDRESS = "AddressStatuses.net.talos.dev"
ADDRESS_SPEC = "AddressSpecs.net.talos.dev"
ROUTE_SPEC = "RouteSpecs.net.talos.dev"
RESOLVER_SPEC = "ResolverSpecs.net.talos.dev"
NODENAME = "Nodenames.kubernetes.talos.dev"
BOARD = "SystemInformations.hardware.talos.dev"
SYSTEM_DISK = "SystemDisks.block.talos.dev"
CMDLINE = "KernelCmdlines.runtime.talos.dev"
META = "MetaKeys.runtime.talos.dev"
ALIASES = {
    META: ("runtime", "meta"),
    ADDRESS: ("network", "addresses"),
    ADDRESS_SPEC: ("network", "addressspecs"),
    ROUTE_SPEC: ("network", "routespecs"),
    RESOLVER_SPEC: ("network", "resolverspecs"),
    NODENAME: ("k8s", "nodename"),
    BOARD: ("hardware", "systeminformation"),
    SYSTEM_DISK: ("runtime", "systemdisk"),
    CMDLINE: ("runtime", "cmdline"),
    DISK: ("runtime", "disks"),
    SECURITY: ("runtime", "securitystate"),
    STATIC_POD: ("k8s", "staticpods"),
    AFFILIATE: ("cluster", "affiliates"),
    MACHINE_CONFIG: ("config", "machineconfig"),
    EXTENSION: ("runtime", "extensions"),
    LINK: ("network", "links"),
}
# By static pod: its resource type, the field of that which holds the image, and its section of the config.
COMPONENTS = {
    "kube-apiserver": ("APIServerConfigs.kubernetes.talos.dev", 1, "apiServer"),
    "kube-controller-manager": ("ControllerManagerConfigs.kubernetes.talos.dev", 2, "controllerManager"),
    "kube-scheduler": ("SchedulerConfigs.kubernetes.talos.dev", 2, "scheduler"),
}


class Resources:
    def __init__(self, node):
        self._node = node
        self._watchers = defaultdict(list)
        self._sections = {}
        self.versions = Counter()

    def handlers(self):
        calls = {"List": self.list, "Get": self.get, "Watch": self.watch}
        return {f"/cosi.resource.State/{name}": call for name, call in calls.items()}

    def disks(self):
        common = {"transport": "virtio", "readonly": False, "cdrom": False}
        return [
            common
            | {"dev_path": path, "size": size, "serial": f"S{slot}", "bus_path": f"/pci0000:00/0000:00:{slot:02x}.0"}
            for slot, (path, size) in enumerate(self._node.hardware["disks"].items(), 5)
        ]

    def list(self, request, context):
        if request.text(2) == MANIFEST:  # Only `upgrade-k8s` asks, to apply them over what is there.
            self._node.record("manifests")
        for name in self._specs(request.text(2)):
            yield {1: self._resource(request.text(1), request.text(2), name)}

    def get(self, request, context):
        yield {1: self._resource(request.text(1), request.text(2), request.text(3))}

    def watch(self, request, context):
        key = request.text(1), request.text(2), request.text(3)
        events = queue.Queue()
        self._watchers[key[1:]].append(events)
        context.add_callback(lambda: events.put(None))
        yield {}  # Tells the client that the watch stands.
        yield {1: {1: self._resource(*key), 2: CREATED}}
        while (event := events.get()) is not None:
            yield {1: {1: self._resource(*key), 2: event}}

    def follow(self, config):
        for name, (kind, _, section) in COMPONENTS.items():
            if self._sections.get(name) != (settings := (config.get(f"cluster.{section}"), config.trusted("cluster"))):
                self._sections[name] = settings
                self.versions[name] += 1
                self.notify(kind, name, UPDATED)

    def notify(self, kind, name, event):
        for events in self._watchers[kind, name]:
            events.put(event)

    def _resource(self, namespace, kind, name):
        specs = self._specs(kind)
        if name not in specs:
            raise Refusal("NOT_FOUND", f"resource {kind}({namespace}/{name}@undefined) doesn't exist")
        proto, data = specs[name]
        metadata = {1: namespace, 2: kind, 3: name, 4: str(self.versions[name] or 1), 6: "running", 7: {}, 8: {}}
        if kind == MACHINE_CONFIG:
            metadata[11] = {1: "talos.dev/yaml-spec", 2: "1"}
        return {1: metadata, 2: {1: encode(proto), 2: json.dumps(data)}}

    def _shown_to_anyone(self, kind):
        """What is not sensitive, and so can be read in maintenance mode too."""
        node, hardware = self._node, self._node.hardware
        image = node.running_image if node.config else node.image or {}  # The lab's ISO is of no schematic.
        if kind == EXTENSION:
            versions = dict.fromkeys(hardware.get("extensions", ()), "v1") | {"schematic": image.get("schematic")}
            listed = [{"metadata": {"name": name, "version": version}} for name, version in versions.items() if version]
            return {str(index): extension for index, extension in enumerate(listed)}
        if kind == SYSTEM_DISK:
            erased = node.disk / "erased"
            return {"system-disk": {"devPath": erased.read_text()}} if erased.exists() else {}
        console = "console=ttyAMA0 console=tty0" if hardware["arch"] == "arm64" else "console=tty0"
        return {
            SECURITY: lambda: {"securitystate": {"secureBoot": bool(image.get("signed"))}},
            BOARD: lambda: {"systeminformation": {"uuid": hardware["uuid"]}},
            CMDLINE: lambda: {"cmdline": {"cmdline": f"talos.platform={hardware['platform']} {console}"}},
            META: lambda: {
                key.name.removeprefix("meta-"): {"value": key.read_text()} for key in node.disk.glob("meta-*")
            },
            ADDRESS: network.address_statuses,
            ADDRESS_SPEC: lambda: network.ADDRESS_SPECS,
            ROUTE_SPEC: lambda: network.ROUTE_SPECS,
            RESOLVER_SPEC: lambda: {"resolvers": {"dnsServers": ["1.1.1.1", "8.8.8.8"], "layer": "default"}},
        }.get(kind, lambda: None)()

    def _specs(self, kind):
        """By id: the spec as a protocol buffer, for typed clients, and as data, for `get`."""
        node = self._node
        if kind == DEFINITION:
            return {name.lower(): ({1: name, 3: space, 5: alias}, {}) for name, (space, alias) in ALIASES.items()}
        if kind == LINK:
            return {name: ({}, {"hardwareAddr": mac, "permanentAddr": mac}) for mac, name in network.links().items()}
        if kind == DISK:
            iso = {"dev_path": "/dev/sr0", "size": 1 << 28, "transport": "sata", "readonly": False, "cdrom": True}
            loop = {"dev_path": "/dev/loop0", "size": 1 << 26, "readonly": True, "cdrom": False}
            return {disk["dev_path"].removeprefix("/dev/"): ({}, disk) for disk in (loop, *self.disks(), iso)}
        if (shown := self._shown_to_anyone(kind)) is not None:
            return {name: ({}, spec) for name, spec in shown.items()}
        if node.config is None:
            raise Refusal("PERMISSION_DENIED", "not authorized")
        if kind == MACHINE_CONFIG:
            texts = {"persistent": node.persistent_config, "v1alpha1": node.config.text}
            return {name: ({1: text}, text) for name, text in texts.items()}
        if kind == NODENAME:
            return {"nodename": ({}, {"nodename": node.nodename})}
        if kind == STATIC_POD:
            pods = {name: _static_pod(name, version) for name, version in self.versions.items()}
            return {name: ({1: struct(pod)}, pod) for name, pod in pods.items() if node.config.control_plane}
        if kind == AFFILIATE:
            return {peer["name"]: ({}, _affiliate(peer)) for peer in node.peers()}
        if kind == SERVICE:
            return {"kubelet": ({1: True, 2: True}, {})}
        if kind == KUBELET:
            return {"kubelet": ({1: node.config.get("machine.kubelet.image")}, {})}
        return {
            name: ({field: node.config.get(f"cluster.{section}.image")}, {})
            for name, (component, field, section) in COMPONENTS.items()
            if component == kind and node.config.control_plane
        }


def _static_pod(name, version):
    metadata = {"name": name, "annotations": {"talos.dev/config-version": str(version)}}
    return {"metadata": metadata, "spec": {"containers": [{"name": name, "command": [f"/usr/local/bin/{name}"]}]}}


def _affiliate(peer):
    kind = "controlplane" if peer["control_plane"] else "worker"
    return {"hostname": peer["hostname"], "addresses": peer["addresses"], "machineType": kind}
