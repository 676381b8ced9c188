"""Mistakes in the inventory: each names the host, the variable and the fix."""

import time

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError

from .support import KEY, mistake, node, resolved


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("vm_cpu", 2, "did you mean vm_cpus?"),
        ("vm_memroy", "2G", "did you mean vm_memory?"),
        ("vm_dsik", "2G", "did you mean vm_disk?"),
        ("vm_ram", "2G", "did you mean vm_memory?"),
        ("clustr_vip", "10.0.0.1", "did you mean cluster_vip?"),
        ("vm_userdata__more", {}, "did you mean vm_user_data?"),
        ("vm_cpus__more", 2, "is a single value"),
        ("vm_memory", 4, "write 4G if you meant that"),
        ("vm_memory", "plenty", "write it like 512M or 20G"),
        ("vm_cpus", True, "use a whole number"),
        ("vm_cpus", 1.5, "use a whole number"),
        ("vm_ip", "10.0.0.5", "choose an address in 192.168.150.0/24"),
        ("vm_ip", "192.168.150.5/16", "choose an address in 192.168.150.0/24"),
        ("vm_ip", "192.168.150.1", "is the gateway"),
        ("vm_ip", "192.168.150.255", "first or last address"),
        ("vm_ip", "192.168.150.300", "is not an IPv4 address"),
        ("vm_ip6", "fd00::5", "give it a cidr6"),
        ("vm_hypervisor", "locl", "did you mean local?"),
        ("vm_hostname", "web_1", "is not a hostname"),
        ("vm_state", "runing", "did you mean running?"),
        ("vm_image", "debain-13", "did you mean debian-13?"),
        ("vm_image", {"url": "a", "iso": "b"}, "exactly one of"),
        ("vm_image", {"url": "ftp://example.org/a"}, "only http, https and paths"),
        ("vm_image", "http://[", "has no valid host or port"),
        ("vm_image", {"url": "http://a/b", "checksum": "http://a:b/c"}, "has no valid host or port"),
        ("cluster_endpoint", "https://a:b", "has no valid host or port"),
        ("vm_image", {"template": "debian"}, "libvirt has no templates"),
        ("vm_first_boot", "talos", "set cluster_distribution: talos"),
        ("vm_mac", 41135085296, "YAML read the unquoted MAC address as the number"),
        ("vm_mac", "01:00:00:00:00:01", "multicast"),
        ("vm_vlan", 20, "put the NIC on a bridge"),
        ("vm_ssh_keys", "-----BEGIN OPENSSH PRIVATE KEY-----\nsecret", "is a private key"),
        ("vm_ssh_keys", KEY[:30].replace("AAAAC", "BBBBC") + " me", "is not an OpenSSH public key"),
        ("vm_ssh_keys", "keys/missing.pub", "there is no file"),
        ("vm_password_hash", "hunter2", "openssl passwd -6"),
        ("vm_user_data", "a: [\nb", "is not valid YAML at line"),
        ("vm_user_data", "a:\n\t- b\n", "with spaces, not tabs"),
        ("vm_user_data", "a:\n  b:\xa0c\n  d: e\n", "no-break spaces"),
        ("vm_user_data", "```yaml\na: b\n```\n", "Markdown fence"),
        ("vm_user_data", {"network": {}}, "use vm_ip or vm_nics"),
        ("vm_user_data", "a: " + "b" * 2**20, "larger than 1M"),
        ("vm_extra_disks", {"data": {"sise": "1G"}}, "did you mean size?"),
        ("vm_extra_disks", {"root": "1G"}, "choose another"),
        ("vm_devices", {"gpu": {"pci": "nvidia"}}, "give pci like"),
        ("vm_cpu_sockets", 3, "do not divide evenly"),
        ("node_labels", {"version": 1.3}, "as it reads 1.30 as 1.3"),
        ("node_taints", "gpu=true:Never", "with one of NoSchedule"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_names_the_host_the_variable_and_the_fix(variable, value, advice):
    error = mistake(**{variable: value})
    assert error.startswith(f"web: {variable}: ")
    assert advice in error


def test_a_secret_that_is_refused_is_not_repeated():
    assert "hunter2" not in mistake(vm_password_hash="hunter2")
    assert "hunter2" not in mistake(vm_user_data="password: hunter2: [\n")


@pytest.mark.parametrize("name", ["vm_swappiness", "vm_max_map_count", "node_name", "cluster_domain", "my_cpus"])
def test_an_unrelated_variable_is_left_alone(name):
    assert node(**{name: 10}).cpus == 2


def test_a_variable_can_be_declared_ones_own():
    assert node(vm_cpu=8, cluster_other_variables="vm_cpu").cpus == 2


def test_all_mistakes_come_in_one_report():
    workers = {
        "a": {"vm_ip": "192.168.150.5", "vm_memory": 4},
        "b": {"vm_ip": "192.168.150.5", "vm_cpu": 1},
        "c_1": {"vm_hypervisor": "nowhere"},
        "d": {"vm_ip": "10.0.0.1", "vm_disk": "big"},
    }
    _, problems = resolved({"workers": workers}, {"cluster_distribution": "k3s"})
    assert sorted(": ".join(error.split(": ")[:2]) for error in problems.errors) == [
        "a: vm_memory",
        "all: control_plane",
        "b: vm_cpu",
        "b: vm_ip",
        "c_1: vm_hostname",
        "c_1: vm_hypervisor",
        "d: vm_disk",
        "d: vm_ip",
    ]


def test_a_mistake_in_group_vars_is_one_line():
    (error,) = resolved({"vms": {f"n{i}": {} for i in range(9)}}, {"vm_memory": 4})[1].errors
    assert error.startswith("n0, n1, n2, n3, n4 and 4 more: vm_memory")


def test_on_a_bridge_an_address_needs_its_prefix_and_a_gateway_within_it():
    assert "has no prefix" in mistake(vm_bridge="br0", vm_ip="10.0.0.5")
    assert "vm_gateway: 10.0.1.1 is outside" in mistake(vm_bridge="br0", vm_ip="10.0.0.5/24", vm_gateway="10.0.1.1")
    assert "is the gateway's address" in mistake(vm_bridge="br0", vm_ip="10.0.0.1/24", vm_gateway="10.0.0.1")


def test_a_misspelt_network_is_named():
    assert "did you mean lab?" in mistake(vm_network="lap", vm_ip="192.168.150.5")


def test_dhcp_needs_a_network_that_serves_it():
    networks = {"lab": {"cidr": "192.168.150.0/24", "dhcp": False}}
    (error,) = resolved({"vms": {"web": {}}}, {"libvirt_networks": networks})[1].errors
    assert "web: vm_ip: the network lab has no DHCP" in error


def test_cluster_wide_variables_must_agree():
    (error,) = resolved({"vms": {"a": {}, "b": {"cluster_name": "other"}}})[1].errors
    assert error.startswith("b: cluster_name: differs from a's")


def test_a_cluster_needs_a_name_and_a_hypervisor():
    errors = resolved({"libvirt_hosts": {}, "vms": {"a": {}}}, {"cluster_name": None})[1].errors
    assert [error.split(": ")[1] for error in errors] == ["libvirt_hosts or proxmox_hosts", "cluster_name"]


def test_a_fragile_control_plane_gets_warnings():
    _, problems = resolved(
        {"control_plane": {"a": {}, "b": {"vm_ip": "192.168.150.5"}}}, {"cluster_distribution": "k3s"}
    )
    assert problems.errors == []
    assert any("use an odd number" in warning for warning in problems.warnings)
    assert any(warning.startswith("a: vm_ip: etcd breaks") for warning in problems.warnings)


def test_an_external_datastore_needs_no_odd_number():
    variables = {"cluster_distribution": "k3s", "k3s_config": {"datastore-endpoint": "postgres://db/k3s"}}
    _, problems = resolved({"control_plane": {"a": {}, "b": {}}}, variables)
    assert (problems.errors, problems.warnings) == ([], [])


@pytest.mark.parametrize(("vip", "advice"), [("192.168.150.5", "this node's address"), ("10.0.0.1", "is outside")])
def test_the_vip_is_a_free_address_of_the_control_planes_network(vip, advice):
    variables = {"cluster_distribution": "k3s", "cluster_vip": vip}
    (error,) = resolved({"control_plane": {"a": {"vm_ip": "192.168.150.5"}}}, variables)[1].errors
    assert advice in error


def test_too_many_nodes_are_refused_without_being_read():
    started = time.process_time()
    with pytest.raises(KilnError, match="5001 nodes are more than 5000"):
        resolved({"vms": {f"n{i}": {} for i in range(5001)}})
    assert time.process_time() - started < 1


def test_only_a_run_that_talks_to_proxmox_needs_its_token():
    groups = {"libvirt_hosts": {}, "proxmox_hosts": {"pve": {}}}
    assert resolved(groups)[1].errors[0].startswith("pve: proxmox_api_token: is required")
    assert resolved(groups, needs_access=False)[1].errors == []
