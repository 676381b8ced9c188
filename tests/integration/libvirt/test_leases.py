"""A guest that takes two leases under one MAC, as Flatcar does: one in its initramfs, and then its own."""

import json
import time

import pytest
from sandbox.commands import wait_for

from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.watcher import Watcher

from .projects import local_project

STALE = "192.168.150.100"


@pytest.mark.slow
def test_a_silent_address_is_looked_up_again(tmp_path, fresh_hypervisor, idle_image):
    hypervisor = fresh_hypervisor
    project = local_project(tmp_path, hypervisor, idle_image, vm_state="running", vm_boot_timeout=200)
    project.hosts["vms"]["hosts"] = {"a": {"vm_first_boot": "ignition", "vm_mac": "52:54:00:00:00:0a"}}
    run = project.start()
    wait_for(lambda: hypervisor.virsh("list", "--name"), "the VM", seconds=120)
    lease = {"ip-address": STALE, "mac-address": "52:54:00:00:00:0a", "expiry-time": int(time.time()) + 3500}
    (status,) = hypervisor.path("/var/lib/libvirt/dnsmasq").glob("*.status")
    status.write_text(json.dumps([lease]))
    wait_for(lambda: "Log in to the nodes" in run.output, "Kiln to take the first lease")
    wait_for(lambda: any(STALE in path.read_text() for path in tmp_path.glob("**/ssh_config")), "its ssh_config")

    with Guests(Container) as guests, Watcher(hypervisor, guests):
        result = run.wait()
        assert result.rc == 0, result.output
        assert STALE in hypervisor.virsh("net-dhcp-leases", "lab")
        assert project.ssh("a", "hostname") == "a"
