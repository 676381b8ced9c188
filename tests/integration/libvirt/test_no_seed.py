"""vm_first_boot: none."""


def test_it_gets_no_seed_is_not_awaited_and_follows_its_address(cluster):
    cluster.vars |= {"vm_first_boot": "none", "vm_state": "running"}
    cluster.converge()
    assert (cluster.volumes("*seed*"), cluster.xml("web").findall("devices/disk[@device='cdrom']")) == ([], [])

    cluster.nodes["web"]["vm_ip"] = "192.168.150.6"
    cluster.converge()
    machine = cluster.plan().run.machines["web"]
    assert (machine.changes, machine.running, machine.awaited) == ([], True, False)
    assert machine.found.provenance.built.lifeline.addresses == ("192.168.150.6",)
    assert "192.168.150.6" in cluster.hypervisor.virsh("net-dumpxml", "lab")
