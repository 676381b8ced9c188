"""Moves, HA and offline nodes, on the simulator."""

import itertools
from contextlib import suppress

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.summary import summarise

from tests.integration.maintenance.hosts import ProxmoxNodes
from tests.integration.proxmox_modules.conftest import IMAGE, QCOW2, major, short_pauses  # noqa: F401
from tests.lab.files import FileServer
from tests.standins.proxmox import ApiError, Proxmox

SHARED = {"vm_storage": "ceph", "proxmox_file_storage": "nfs"}


@pytest.fixture
def pve(major, tmp_path):  # noqa: F811
    with Proxmox(tmp_path / "pve", major=major, nodes=("pve1", "pve2", "pve3")) as pve:
        pve.workers.default_seconds = 0.001
        for node in pve.nodes:
            pve.add_file(IMAGE, QCOW2, node)
        yield pve


@pytest.fixture
def estate(tmp_path, pve):
    return ProxmoxNodes(tmp_path, pve, {"web": {"vm_hypervisor": "pve1", "vm_extra_disks": {"data": "1G"}}})


def state(vm):
    return vm.vmid, vm.config["net0"], vm.disk("scsi0").identity, vm.disk("scsi1").identity, vm.config["onboot"]


def assert_arrived(estate, node, before):
    web = estate.pve.vm("web")
    assert (web.node.name, web.running, state(web)) == (node, True, before)
    assert "user-data" in estate.pve.seed("web") and estate.pve.strays() == set() and estate.is_settled()


@pytest.mark.parametrize("variables", [{}, SHARED, {"proxmox_seed": "snippets"}], ids=["local", "shared", "snippets"])
def test_a_vm_moves_live_with_its_seed(estate, pve, variables):
    estate.vars |= variables
    estate.site()
    before = state(pve.vm("web"))
    estate.nodes["web"]["vm_hypervisor"] = "pve2"
    assert "pve1 -> pve2 (needs a move)" in summarise(estate.site()) and pve.vm("web").node.name == "pve1"
    assert estate.roll("move") == "move web (pve1 -> pve2, live)"
    assert_arrived(estate, "pve2", before)
    assert pve.vm("web").starts == 1


def test_other_cpus_mean_downtime_and_a_failed_migration_puts_all_back(estate, pve):
    pve.nodes["pve2"].cpu_model = "Intel(R) N100"
    estate.site()
    before = state(pve.vm("web"))
    pve.faults.fail_task("migration", "migration aborted")
    with pytest.raises(KilnError, match="migration aborted"):
        estate.roll("move", cluster_evacuate="pve1,pve3")
    assert pve.vm("web").running and "user-data" in pve.seed("web")
    estate.nodes["web"]["vm_hypervisor"] = "pve2"
    assert "with downtime, as the hosts' CPUs differ" in estate.roll("move")
    assert_arrived(estate, "pve2", before)


def test_disks_move_to_their_storages_with_the_firmwares_volumes(estate, pve):
    estate.vars |= {"vm_firmware": "uefi", "vm_tpm": True}
    estate.site()
    before = state(pve.vm("web"))
    estate.nodes["web"]["vm_storage"] = "ceph"
    estate.site()
    assert "disk root storage" in estate.pending()["web"]
    assert "TPM state" in estate.roll("move")
    assert_arrived(estate, "pve1", before)
    assert {pve.vm("web").config[slot].partition(":")[0] for slot in ("scsi0", "efidisk0", "tpmstate0")} == {"ceph"}


@pytest.mark.slow
def test_killed_at_any_write_the_next_move_finishes(estate, pve):
    estate.site()
    before = state(pve.vm("web"))

    def die(call):
        raise ApiError("killed", 400)

    for writes in itertools.count():
        estate.nodes["web"]["vm_hypervisor"] = target = "pve1" if writes % 2 else "pve2"
        fault = pve.faults.before("^(POST|PUT|DELETE)", die, times=1000, skip=writes)
        with suppress(KilnError):
            estate.roll("move")
        if fault.fired:
            pve.faults.clear()
            estate.roll("move")
            estate.site()
        assert_arrived(estate, target, before)
        if not fault.fired:
            break
    assert writes >= 4


def test_evacuation_goes_by_free_memory_and_keeps_servers_apart(estate, pve):
    pve.nodes["pve2"].memory = 256 << 30
    estate.group, homes = "control_plane", {"a": "pve1", "b": "pve2"}
    estate.nodes = {name: {"vm_hypervisor": home} for name, home in homes.items()}
    estate.site()
    assert estate.roll("move", cluster_evacuate="pve1") == "move a (pve1 -> pve3, live)"
    assert estate.roll("move") == "move a (pve3 -> pve1, live)"
    estate.group = "vms"
    estate.site()
    assert estate.roll("move", cluster_evacuate="pve1") == "move a (pve1 -> pve2, live)"


def test_what_cannot_move_is_named_before_anything_does(estate, pve):
    pve.nodes["pve1"].interfaces["vmbr7"] = {"type": "bridge", "autostart": "1"}
    estate.vars["vm_hypervisor"] = "pve1"
    estate.nodes = {"fine": {}, "gpu": {"vm_devices": {"card": {"pci": "gpu"}}}, "lonely": {"vm_bridge": "vmbr7"}}
    estate.nodes |= {"kept": {}, "huge": {"vm_memory": "63G"}}
    estate.site()
    pve.snapshot(pve.vm("kept"), "monday")
    writes = len(pve.writes())
    with pytest.raises(KilnError) as refusal:
        estate.roll("move", cluster_evacuate="pve1,pve3")
    for reason in ("passed through (hostpci0)", "has no bridge vmbr7", "snapshots monday", "vm_memory: the move needs"):
        assert reason in str(refusal.value)
    assert len(pve.writes()) == writes


@pytest.mark.parametrize("then", ["move", "delete"])
def test_the_seed_that_someone_elses_migration_left_goes(estate, pve, then):
    estate.site()
    before = state(web := pve.vm("web"))
    pve.set(web, scsi30="none,media=cdrom")
    pve.migrate(web, "pve2")
    estate.nodes["web"]["vm_hypervisor"] = "pve2"
    estate.site()
    assert estate.pending() == {"web": ["leftovers"]}
    if then == "move":
        estate.roll("move")
        assert_arrived(estate, "pve2", before)
    else:
        estate.site(vm_state="absent")
        assert pve.strays() == set()


def test_under_ha_everything_goes_through_the_manager(estate, pve):
    with pytest.raises(KilnError, match="no other node could start it"):
        estate.site(proxmox_ha=True)
    estate.vars |= SHARED | {"proxmox_ha": True}
    estate.site()
    before = state(web := pve.vm("web"))
    assert (web.ha, web.hastate) == (True, "started") and estate.is_settled()

    estate.nodes["web"]["vm_hypervisor"] = "pve2"
    estate.roll("move")
    assert_arrived(estate, "pve2", before)
    estate.roll("stop")
    assert (web.hastate, web.config["onboot"]) == ("stopped", "0")
    estate.roll("start")

    # It has just crashed, and the manager would start it in the middle of the rebuild.
    pve.stop(web)
    swaps = pve.faults.before("POST .*/config", lambda call: states.append(web.hastate), times=2)
    states = []
    estate.replace("web")
    assert swaps.fired and set(states) == {"stopped"} and web.running

    pve.migrate(web, "pve3")  # A failover.
    estate.site(proxmox_ha=False)
    assert (web.node.name, web.ha) == ("pve3", False)


def test_nodes_that_are_provably_not_on_an_offline_node_are_created(estate, pve):
    estate.nodes["db"] = {"vm_hypervisor": "pve2"}
    estate.site()
    pve.cut_power("pve3")
    estate.nodes["first"] = {}
    assert estate.site().machines["first"].exists

    pve.nodes["pve3"].online = True
    estate.nodes["db"] = {}
    pve.migrate(pve.vm("db"), "pve3")
    estate.site()
    pve.cut_power("pve3")
    estate.nodes |= {"second": {}, "web": {**estate.nodes["web"], "vm_description": "changed"}}
    run = estate.site()
    assert run.machines["second"].exists and run.machines["db"].hypervisor is None
    assert pve.vm("web").config["description"].startswith("changed")

    # Without the state folder's hint, the VM there may be any of the missing ones.
    (run.state.path / "inventory.yml").unlink()
    estate.nodes["third"] = {}
    assert not estate.site().machines["third"].exists
    estate.nodes["db"]["vm_id"] = pve.vm("db").vmid
    assert estate.site().machines["third"].exists and len(pve.vms) == 5


def test_a_dead_node_that_left_the_inventory_blocks_nothing_and_can_be_abandoned(estate, pve):
    estate.nodes["db"] = {"vm_hypervisor": "pve2"}
    estate.site()
    old = pve.vm("db")
    pve.cut_power("pve2")
    del estate.hosts["pve2"], estate.nodes["db"]["vm_hypervisor"]
    assert estate.site().unobserved.keys() == {"pve2"}
    assert estate.site(operation="abandon", cluster_abandon="pve2").machines["db"].exists and estate.is_settled()

    pve.nodes["pve2"].online = old.running = True
    assert "db@pve2 is an old VM" in summarise(estate.site())
    assert (old.running, old.config["onboot"]) == (False, "0")
    estate.site(cluster_prune="db@pve2")
    assert pve.vm("db").running and pve.strays() == set()


def test_replace_takes_a_newer_build_when_asked_and_unused_images_go(estate, pve, tmp_path, idle_image):
    with FileServer(tmp_path / "served") as server:
        estate.vars["vm_image"] = {"url": server.add("latest.qcow2", idle_image)}
        estate.site()
        server.add("latest.qcow2", idle_image.read_bytes() + b"newer")
        estate.replace("web", cluster_refresh_images=True)
    (staged,) = (volume for volume in pve.volumes() if ":import/kiln" in volume)
    assert pve.nodes["pve1"].file(pve.vm("web").disk("scsi0").origin).read_bytes().endswith(b"newer")
    estate.replace("web", vm_image={"volume": IMAGE})
    assert staged not in pve.volumes()
