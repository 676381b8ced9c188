"""Secrets that have the cluster's id, and are not its own."""

import re

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError

from tests.integration.proxmox.direct import Cluster
from tests.integration.proxmox_modules.conftest import IMAGE, QCOW2, pve, short_pauses  # noqa: F401


@pytest.mark.parametrize("node", [{}, {"vm_mac": "52:54:00:00:00:01"}], ids=["derived MAC", "own MAC"])
def test_a_wrong_seed_is_refused_and_the_right_one_after_any_edit_is_not(tmp_path, pve, node):  # noqa: F811
    pve.add_file("local:import/other.qcow2", QCOW2)
    cluster = Cluster(tmp_path, pve, {"web": node | {"vm_user_data": {"runcmd": ["a"]}}})
    state = cluster.converge().run.state
    cluster.nodes["web"] |= {"vm_user_data": {"runcmd": ["b"]}, "vm_image": {"volume": "local:import/other.qcow2"}}
    assert cluster.plan().of("web").keys() == {"vm_user_data", "vm_image"}
    state.write("secrets.yml", re.sub("seed: .*", "seed: " + "e" * 64, state.read("secrets.yml")))
    with pytest.raises(KilnError, match="its seed is not the one that web"):
        cluster.plan()
