import re

import pytest

from tests.lab.images import blank_image
from tests.lab.project import REPOSITORY, Project
from tests.standins.proxmox import Proxmox


@pytest.fixture(params=[pytest.param(8, marks=pytest.mark.slow), 9], ids="pve{}".format)
def major(request):
    return request.param


@pytest.fixture
def pve(major, tmp_path, namespace):
    with Proxmox(tmp_path / "pve", major=major, nodes=("pve1", "pve2", "pve3"), namespace=namespace) as pve:
        yield pve


@pytest.fixture
def project(pve, tmp_path, namespace):
    """Two of the three nodes, and VMs that are never logged in to."""
    hosts = {"proxmox_hosts": {"hosts": {node: pve.host_vars(node) for node in ("pve1", "pve2")}}, "vms": {"hosts": {}}}
    image = {"url": blank_image(tmp_path / "os.qcow2")}
    return Project(
        tmp_path, namespace, hosts, cluster_name="lab", cluster_distribution="none", vm_image=image, vm_boot_timeout=0
    )


def documented_token(pve):
    """The token that the `pveum` commands in the manual make."""
    manual = (REPOSITORY / "docs/proxmox.md").read_text()
    roles = {role: set(names.split(",")) for role, names in re.findall(r"pveum role add (\w+) --privs (\S+)", manual)}
    grants = re.findall(r"pveum acl modify (\S+) --users kiln@pve --roles (\w+)", manual)
    return pve.add_token("kiln@pve!kiln", {path: roles[role] for path, role in grants})
