"""Small inventories for runs of the real playbooks."""

from tests.lab.project import Project

SMALL = {
    "cluster_name": "lab",
    "cluster_distribution": "none",
    "vm_state": "stopped",
    "vm_memory": "128M",
    "vm_cpus": 1,
    "vm_disk": "1G",
}


def local_project(folder, hypervisor, image, **variables):
    hosts = {
        "libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}},
        "vms": {"hosts": {"a": {"vm_ip": "192.168.150.11"}, "b": {"vm_ip": "192.168.150.12"}}},
    }
    network = {"vm_network": "lab", "libvirt_networks": {"lab": {"cidr": "192.168.150.0/24"}}}
    return Project(folder, hypervisor, hosts, **SMALL | network | {"vm_image": str(image)} | variables)


def names(hypervisor):
    return sorted(hypervisor.virsh("list", "--all", "--name").split())
