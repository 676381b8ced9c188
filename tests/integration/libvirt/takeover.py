"""From VMs that Kiln did not make to a `Cluster` that has adopted them."""

import re

from .direct import Cluster
from .terraform import Terraform

MARK = re.compile(r"\s*(<kiln:mark.*</kiln:mark>|</?metadata[^>]*>)", re.DOTALL)


class Takeover(Cluster):
    def __init__(self, folder, hypervisor, image):
        super().__init__(folder, hypervisor, image, {})
        self.vars = {"libvirt_uri": hypervisor.uri, "libvirt_shutdown_timeout": 5, "libvirt_networks": {}}
        self.vars["vm_network"] = "k8snet"
        self.terraform = Terraform(hypervisor, image)

    def discover(self, *patterns):
        """Put the VMs into the inventory as the survey describes them."""
        for name, vm in self.others(*patterns).items():
            nics = {f"nic{index}" if index else "primary": nic for index, nic in enumerate(vm.nics)}
            self.nodes[name] = {**vm.variables, "vm_nics": nics, "vm_state": "running" if vm.running else "stopped"}

    def take(self, *patterns):
        self.discover(*patterns)
        return self.apply("adopt")

    def files(self):
        return sorted(path.name for path in self.hypervisor.path(self.terraform.folder).iterdir())


def unmarked(hypervisor):
    """All that adopting must leave as it is. A running domain's XML has its id, which changes at every start."""
    virsh = hypervisor.virsh
    domains, networks, pools = (virsh(kind, "--all", "--name").split() for kind in ("list", "net-list", "pool-list"))
    documents = [virsh("dumpxml", name, *flags) for name in sorted(domains) for flags in ((), ("--inactive",))]
    documents += [virsh("net-dumpxml", name, "--inactive") for name in sorted(networks)]
    files = hypervisor.run("find", "/var/lib/libvirt/images", "-type", "f", "-printf", "%p %i %s\n").splitlines()
    return [MARK.sub("", document) for document in documents], sorted(pools), sorted(files)
