"""Requests, tasks, locks, ids and privileges."""

import os

import pytest

from tests.standins.proxmox.access import VM_CONFIG

needs_schema = pytest.mark.skipif("KILN_CONTRACTS" not in os.environ, reason="KILN_CONTRACTS names no schema")


@needs_schema
@pytest.mark.parametrize(
    "option",
    [
        {"colour": "red"},
        {"bios": "uefi"},
        {"onboot": True},
        {"cores": 0},
        {"name": "under_score"},
        {"tags": "a:b"},
        {"scsi31": "local-lvm:1"},
        {"scsi0": "local-lvm:1,cached=none"},
        {"scsi0": "local-lvm:1,discard=1"},
        {"virtio0": "local-lvm:1,ssd=1"},
        {"net0": "virtio=01:00:00:00:00:01,bridge=vmbr0"},
        {"net0": "virtio,vlan=3"},
        {"cpu": "host,flag=+aes"},
        {"cpu": "host,flags=+avx512"},
        {"cicustom": "users=local:snippets/a"},
        {"sshkeys": "ssh-ed25519 AAAA+/"},
    ],
    ids=str,
)
def test_what_the_schema_does_not_allow_is_a_400_naming_the_field(api, option):
    reply = api.send("POST", "qemu", vmid=100, **option)
    assert (reply.status_code, list(reply.json()["errors"])) == (400, list(option))


@needs_schema
def test_each_version_has_its_own_schema(api, pve):
    assert api.send("POST", "qemu", vmid=100, allow__ksm=1).ok == (pve.major == 9)


def test_an_unknown_path_is_a_400(api):
    assert api.error("GET", "qemus").startswith("400")


def test_a_wrong_token_is_a_401(api):
    assert api.raw("GET", "/version", headers={"Authorization": "PVEAPIToken=a@pve!b=c"}).status_code == 401


def test_a_missing_vm_or_the_wrong_node_is_a_500_with_the_text_as_reason(api):
    api.create()
    reply = api.send("GET", "/nodes/pve2/qemu/100/config")
    assert (reply.status_code, reply.reason) == (500, reply.json()["message"].strip())
    assert reply.reason == "Configuration file 'nodes/pve2/qemu-server/100.conf' does not exist"


def test_chunked_bodies_and_bodies_on_delete_are_501(api):
    assert api.raw("POST", "qemu", data=iter([b"vmid=100"])).status_code == 501
    assert api.raw("DELETE", "qemu/100", data={"purge": 1}).status_code == 501


def test_an_offline_node_is_a_595_and_a_lost_reply_a_596_after_the_write(api, pve):
    pve.nodes["pve2"].online = False
    assert api.error("GET", "/nodes/pve2/qemu").startswith("595")
    pve.faults.lose_reply("POST .*/qemu$")
    assert api.error("POST", "qemu", vmid=100).startswith("596")
    assert 100 in pve.vms


def test_a_vm_is_locked_and_nameless_until_its_task_ends(api, pve):
    pve.stall("qmcreate")
    upid = api("POST", "qemu", vmid=100, name="a", description="mine")
    assert api("GET", f"tasks/{upid}/status")["status"] == "running"
    assert [task["upid"] for task in api("GET", "tasks", source="active")] == [upid]
    assert set(api("GET", "qemu/100/config")) == {"lock", "digest"}
    assert api.error("PUT", "qemu/100/config", cores=2) == "500 VM is locked (create)"
    pve.resume()
    assert api.outcome(upid) == "OK"
    assert {"smbios1", "vmgenid", "meta", "boot", "name"} < set(api("GET", "qemu/100/config"))


def test_a_task_is_known_only_on_its_node(api):
    assert api.error("GET", f"/nodes/pve2/tasks/{api('POST', 'qemu', vmid=100)}/status").startswith("400")


def test_a_task_may_end_in_warnings(api):
    assert api.task("DELETE", "storage/local/content/local:iso/gone.iso") == "WARNINGS: 1"


def test_create_ends_well_even_if_its_start_fails(api):
    assert not api.create(start=1, net0="virtio,bridge=nope").running
    assert api.task("POST", "qemu/100/status/start") == "bridge 'nope' does not exist"


def test_power_failures_show_in_the_task(api):
    vm = api.create(start=1)
    vm.ignores_acpi = True
    assert api.task("POST", "qemu/100/status/start") == "VM 100 already running"
    assert api.task("POST", "qemu/100/status/shutdown") == "VM quit/powerdown failed - got timeout"
    assert api.task("POST", "qemu/100/status/shutdown", forceStop=1) == "OK"
    assert not vm.running


def test_power_tasks_of_ha_guests_only_file_a_request(api, pve):
    vm = api.create()
    vm.ha = True
    pve.stall("qmstart")
    task = pve.workers.tasks[api("POST", "qemu/100/status/start")]
    with pve.workers.mutex:
        assert pve.workers.mutex.wait_for(lambda: task.exitstatus == "OK", 5)
    assert not vm.running
    pve.resume()
    pve.settle()
    assert vm.running


def test_the_vm_lock_times_out(api, pve):
    api.create()
    pve.workers.lock_timeout = 0.01
    with pve.workers.mutex, pve.workers.vm_lock(100), pve.workers.unlocked():
        assert "can't lock file" in api.error("PUT", "qemu/100/config", cores=2)


def test_nextid_reserves_nothing(api, pve):
    assert api("GET", "/cluster/nextid") == api("GET", "/cluster/nextid") == "100"
    pve.add_template(100, "t")
    assert "VM 100 already exists on node" in api.error("POST", "qemu", vmid=100)
    assert "config file already exists" in api.error("POST", "qemu/100/clone", newid=100)
    assert api.error("GET", "/cluster/nextid", vmid=100).startswith("400")


def test_a_clone_may_lose_its_id_inside_the_task(api, pve):
    pve.add_template(900, "t")
    pve.faults.after("POST .*/clone", lambda _: pve.add_vm(100, "rival"))
    assert "config file already exists" in api.task("POST", "qemu/900/clone", newid=100)


def test_resources_lag_in_name_and_status_only(api, pve):
    api.create(name="a", tags="x", start=1)
    (entry,) = api("GET", "/cluster/resources", type="vm")
    assert (entry.get("name"), entry["status"], entry["tags"]) == (None, "unknown", "x")
    pve.statistics_seconds = 0
    assert api("GET", "/cluster/resources", type="vm")[0]["status"] == "running"
    pve.statistics_seconds = 10
    api.task("POST", "qemu/100/status/stop")
    assert api("GET", "/cluster/resources", type="vm")[0]["status"] == "running"


def test_vms_without_audit_are_left_out_silently(api, client_with):
    api.create()
    assert client_with({})("GET", "/cluster/resources", type="vm") == []


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ({"args": "-x"}, "500 only root can set 'args'"),
        ({"hugepages": "2"}, "500 only root can set"),
        ({"hostpci0": "0000:01:00.0"}, "500 only root can set"),
        ({"hostpci0": "mapping=gpu"}, "403 Permission check failed (/mapping/pci/gpu, Mapping.Use)"),
        ({"startup": "order=1"}, "403 Permission check failed (/, Sys.Modify)"),
        ({"net0": "virtio,bridge=vmbr0"}, "403 Permission check failed (/sdn/zones/localnetwork/vmbr0, SDN.Use)"),
        ({"scsi0": "local-lvm:1"}, "403 Permission check failed (/storage/local-lvm, Datastore.AllocateSpace)"),
        ({"serial0": "socket"}, "200 OK"),
    ],
    ids=str,
)
def test_privileges_of_options_even_for_a_token_of_root(client_with, option, error):
    assert (
        client_with({"/vms": {"VM.Allocate", *VM_CONFIG}}).error("POST", "qemu", vmid=100, **option).startswith(error)
    )


def test_tags_on_create_ignore_a_pools_grant_in_9(pve, client_with):
    pve.pools.add("k")
    outcome = client_with({"/pool/k": {"VM.Allocate", *VM_CONFIG}}).task("POST", "qemu", vmid=100, pool="k", tags="a")
    assert (outcome == "OK") == (pve.major == 8)


def test_the_agent_needs_its_versions_privilege_and_time_to_come_up(api, pve, client_with):
    vm, path = api.create(agent=1, start=1), "qemu/100/agent/network-get-interfaces"
    assert api.error("GET", path) == "500 QEMU guest agent is not running"
    vm.agent_addresses = {}
    assert client_with({"/": {"VM.Monitor"}}).send("GET", path).ok == (pve.major == 8)
    assert client_with({"/": {"VM.GuestAgent.Audit"}}).send("GET", path).ok == (pve.major == 9)
