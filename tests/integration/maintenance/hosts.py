"""Two real libvirt daemons on one LAN, and three nodes of a simulated Proxmox cluster."""

from contextlib import ExitStack
from xml.etree import ElementTree

from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.engine.call import find_module
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt import backend as libvirt
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt.access import connected
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt.mover import Mover
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.proxmox import backend as proxmox
from sandbox.hypervisor import Hypervisor

from tests.integration.libvirt.direct import call
from tests.integration.proxmox_modules.conftest import IMAGE, Runner
from tests.lab.estate import Estate

BRIDGED = {"vm_network": None, "libvirt_networks": None, "vm_boot_timeout": 0}
IMAGES = "/var/lib/libvirt/images"


def passed(result):
    if result.get("failed"):
        raise KilnError(result["msg"])
    return result


class LibvirtPair(Estate, ExitStack):
    kind, backend = "libvirt", libvirt.BACKEND

    def __init__(self, folder, image, nodes, **variables):
        ExitStack.__init__(self)
        self.daemons = {name: self.enter_context(Hypervisor()) for name in ("hv1", "hv2")}
        one, two = self.daemons.values()
        hosts = {}
        for number, (name, daemon) in enumerate(self.daemons.items(), 1):
            daemon.add_bridge("br0", f"192.168.10.{number}/24")
            daemon.run("sh", "-c", "ip link set br0 type bridge stp_state 0")
            reach = {"libvirt_uri": daemon.uri, "libvirt_migration_address": f"192.168.10.{number}"}
            hosts[name] = {"ansible_connection": "local", "libvirt_manage_host": False, **reach}
        one.plug(two, "uplink", bridge="br0")
        two.ip("link set uplink master br0 up")
        hosts["hv2"]["libvirt_pool_path"] = f"{IMAGES}/elsewhere"
        small = {"vm_memory": "128M", "vm_cpus": 1, "vm_disk": "1G", "libvirt_shutdown_timeout": 5, "vm_bridge": "br0"}
        Estate.__init__(self, folder, hosts, nodes, **BRIDGED | small | {"vm_image": str(image)} | variables)

    def call(self, name, step, arguments):
        if step != "moves":
            return passed(call(self.daemons[name], step.module, **arguments))
        for move in arguments["moves"]:
            with ExitStack() as stack:
                connections = {way["name"]: stack.enter_context(connected(way)) for way in move["hosts"]}
                Mover(move, connections, arguments["owner"]).run()
        return {}

    def homes(self, vm, *flags):
        """The hosts that list it."""
        return [name for name, host in self.daemons.items() if vm in host.virsh("list", "--name", *flags).split()]

    def xml(self, host, vm, *flags):
        return ElementTree.fromstring(self.daemons[host].virsh("dumpxml", vm, *flags))

    def files(self, host):
        """Of VMs, by subject and part."""
        folders = (IMAGES, "/var/lib/libvirt/qemu/nvram", "/var/lib/libvirt/swtpm")
        listed = self.daemons[host].attempt("find", *folders, "-type", "f", "-printf", "%f\\n").stdout.split()
        return sorted(name.partition(".kiln1")[0] for name in listed)

    def disk(self, host, vm, name, command):
        """Run a command of qemu-io. One that writes needs the VM stopped."""
        disks = self.xml(host, vm).iterfind("devices/disk")
        (path,) = (disk.find("source").get("file") for disk in disks if disk.findtext("serial") == name)
        shared = ("-r", "-U") if command.startswith("read") else ()
        return self.daemons[host].run("qemu-io", *shared, "-f", "qcow2", "-c", command, path)


class ProxmoxNodes(Estate):
    kind, backend = "proxmox", proxmox.BACKEND

    def __init__(self, folder, pve, nodes, **variables):
        self.pve = pve
        hosts = {name: pve.host_vars(name) for name in pve.nodes}
        super().__init__(folder, hosts, nodes, **BRIDGED | {"vm_image": {"volume": IMAGE}} | variables)

    def call(self, name, step, arguments):
        batch = {key: value for key, value in arguments.items() if value is not None}
        if "vms" not in batch:
            return passed(find_module(step.module).call(batch, check_mode=False, diff=False))
        if errors := [job.error for job in Runner(self.pve).jobs(*batch.pop("vms"), **batch) if job.error]:
            raise KilnError("\n".join(errors))
        return {}
