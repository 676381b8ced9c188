"""A k3s cluster on container nodes, built and changed only by the real playbooks."""

import json
from contextlib import ExitStack, contextmanager
from functools import partial

from sandbox.commands import wait_for
from sandbox.guest_tree import guest_tree
from sandbox.hypervisor import Hypervisor

from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.images import idle_image
from tests.lab.project import PROGRAMS, Project
from tests.lab.watcher import Watcher
from tests.standins.k3s import binary

NETWORK = "192.168.150"
VIP = f"{NETWORK}.10"
NEXT_VERSION = "v1.35.0+k3s1"


class Emulated:
    """The VM's own guest does the work."""

    boot = halt = wipe = staticmethod(lambda *_: None)


def container_nodes(emulated=(), **options):
    guest_tree()  # Now, since the simulator starts guests inside its namespace, where no package can be had.
    container = partial(Container, binds=binary.mounts(), **options)
    return Guests(lambda machine: Emulated() if machine.name in emulated else container(machine))


@contextmanager
def on_libvirt(folder, *names, emulated=(), **variables):
    """Not built yet. Names are server-N and agent-N."""
    with ExitStack() as stack:
        hypervisor = stack.enter_context(Hypervisor())
        guests = stack.enter_context(container_nodes(emulated))
        stack.enter_context(Watcher(hypervisor, guests))
        hosts = {"libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}}}
        network = {"vm_network": "lab", "libvirt_networks": {"lab": {"cidr": f"{NETWORK}.0/24"}}}
        yield Cluster(folder, hypervisor, guests, hosts, names, **network | variables)


class Cluster(Project):
    def __init__(self, folder, namespace, guests, hosts, names, **variables):
        defaults = {
            "cluster_name": "lab",
            "cluster_ready_timeout": 180,
            "cluster_drain_timeout": 60,
            "vm_image": {"url": idle_image()},
            "vm_cpus": 1,
            "vm_memory": "512M",
            "vm_disk": "1G",
            "k3s_binary": binary.write(folder / "k3s"),
        }
        super().__init__(folder, namespace, hosts, **defaults | variables)
        self.guests = guests
        for name in names:
            self.add(name)

    def add(self, name, **variables):
        self._group(name)[name] = {
            "vm_ip": self.address(name) + ("/24" if "vm_bridge" in self.vars else ""),
            **variables,
        }

    def host(self, name):
        return self._group(name)[name]

    def drop(self, name):
        del self._group(name)[name]

    def address(self, name):
        return f"{NETWORK}.{(10 if name.startswith('server') else 20) + int(name.rpartition('-')[2])}"

    def use_version(self, version, **options):
        self.vars["k3s_binary"] = binary.write(self.folder / f"k3s-{version}", version, **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def wait_for_api(self):
        """A VIP takes a few seconds to move."""
        kubectl = (PROGRAMS / "kubectl", "--kubeconfig", self.state / "kubeconfig", "--request-timeout=3s")
        wait_for(lambda: self.namespace.attempt(*kubectl, "get", "--raw=/readyz").returncode == 0, "the API")

    def nodes(self):
        return {node["metadata"]["name"]: node for node in self.get("nodes")["items"]}

    def ready_nodes(self):
        """The names of those that are Ready and not cordoned."""
        rows = map(str.split, self.kubectl("get", "nodes", "--no-headers").splitlines())
        return {name for name, status, *_ in rows if status == "Ready"}

    def versions(self):
        return {name: node["status"]["nodeInfo"]["kubeletVersion"] for name, node in self.nodes().items()}

    def etcd_members(self, via):
        """From etcd itself, as {hostname: id}."""
        listing = self.namespace.run("etcdctl", f"--endpoints={self.address(via)}:2379", "member", "list", "-w", "json")
        return {member["name"].rpartition("-")[0]: member["ID"] for member in json.loads(listing)["members"]}

    def processes(self, *names):
        """What changes exactly when k3s starts anew on a node."""
        show = "systemctl show --value --property=InvocationID k3s k3s-agent"
        return {name: self.guests[name].run(show) for name in names}

    def status(self, **extra_vars):
        file = self.folder / "status.json"
        assert self.run("status", cluster_status_file=file, **extra_vars).changed == 0
        report = json.loads(file.read_text())
        return report | {"nodes": {row["node"]: row for row in report["nodes"]}}

    @contextmanager
    def keeping_data(self):
        """Asserts that an object written before the block is there after it."""
        name = self.kubectl("create", "-f-", "-oname", input=json.dumps(_object("ConfigMap", generateName="kept-")))
        yield
        assert name in self.kubectl("get", "configmaps", "-oname").split()

    def start_pod(self, name, node):
        spec = {"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [{"name": "app", "image": "app"}]}
        self.kubectl(
            "create", "-f-", input=json.dumps(_object("Pod", name=name, labels={"app": name}) | {"spec": spec})
        )
        wait_for(lambda: self.get("pod", name)["status"]["phase"] == "Running", f"pod {name} to run")

    def protect_pod(self, name):
        self.kubectl("create", "poddisruptionbudget", name, f"--selector=app={name}", "--min-available=1")
        wait_for(lambda: self.get("pdb", name)["status"]["currentHealthy"], f"the budget of {name}")

    def bind_local_volume(self, name, node):
        for wanted in local_volume(name, node):
            self.kubectl("create", "-f-", input=json.dumps(wanted))
        wait_for(lambda: self.get("pv", name)["status"]["phase"] == "Bound", f"the volume {name} to be bound")

    def _group(self, name):
        return self.hosts.setdefault("control_plane" if name.startswith("server") else "workers", {"hosts": {}})[
            "hosts"
        ]


def local_volume(name, node):
    """A volume as k3s's local-path provisioner makes it, and a claim that Kubernetes will bind to it."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": name}
    volume = {"capacity": {"storage": "1Gi"}, "local": {"path": f"/var/lib/rancher/k3s/storage/{name}"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    claim = {"resources": {"requests": {"storage": "1Gi"}}}
    specs = {"PersistentVolume": volume, "PersistentVolumeClaim": claim}
    return [_object(kind, name=name) | {"spec": common | spec} for kind, spec in specs.items()]


def _object(kind, **metadata):
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata}
