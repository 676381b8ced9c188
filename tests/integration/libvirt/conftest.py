import pytest

from .direct import Cluster
from .takeover import Takeover


@pytest.fixture
def cluster(tmp_path, fresh_hypervisor, idle_image):
    """One stopped VM, `web`, that is not made yet."""
    return Cluster(tmp_path, fresh_hypervisor, idle_image, {"web": {"vm_ip": "192.168.150.5"}})


@pytest.fixture
def running(cluster):
    cluster.vars["vm_state"] = "running"
    cluster.converge()
    return cluster


@pytest.fixture
def takeover(tmp_path, fresh_hypervisor, idle_image):
    """A pool, a network and a base image that Terraform made, and an empty inventory."""
    return Takeover(tmp_path, fresh_hypervisor, idle_image)
