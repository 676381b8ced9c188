"""Values as people write them, and what they resolve to."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.sizes import GIB, MIB
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role

from .support import KEY, node, resolved


@pytest.mark.parametrize(
    ("variable", "written", "field", "expected"),
    [
        *(
            ("vm_memory", size, "memory", 2 * GIB)
            for size in ("2G", "2GiB", "2 GB", " 2g ", "2Gi", 2048, "2048", "2048M")
        ),
        ("vm_memory", "1.5G", "memory", 1536 * MIB),
        *(("vm_cpus", count, "cpus", 4) for count in (4, "4", " 4 ", 4.0)),
        *(("vm_autostart", no, "autostart", False) for no in (False, "false", "No", "OFF", 0, "0")),
        ("vm_firmware", " UEFI ", "firmware", "uefi"),
        ("vm_arch", "ARM64", "arch", "aarch64"),
        ("vm_hostname", "Web.Example.ORG", "hostname", "web.example.org"),
        *(("vm_tags", tags, "tags", ("a", "b")) for tags in (["a", "b"], "a,b", " a , B ,")),
        ("vm_tags", "a", "tags", ("a",)),
        ("vm_description", "\"<a> & 'b'\" {{ c }}", "description", "\"<a> & 'b'\" {{ c }}"),
        ("node_labels", {"gpu": True, "zone": 1}, "labels", {"gpu": "true", "zone": "1"}),
        ("node_labels", "a=b, c=d", "labels", {"a": "b", "c": "d"}),
        (
            "node_taints",
            ["a=b:noschedule", {"key": "c", "effect": "NoExecute"}],
            "taints",
            ("a=b:NoSchedule", "c:NoExecute"),
        ),
        ("vm_ssh_keys", f"{KEY}, {KEY}2", "ssh_keys", (KEY, f"{KEY}2")),
        ("vm_ssh_keys", f'from="a,b" {KEY}', "ssh_keys", (f'from="a,b" {KEY}',)),
        ("vm_cpus", "", "cpus", 2),
    ],
)
def test_a_value_is_read_however_it_is_written(variable, written, field, expected):
    assert getattr(node(**{variable: written}), field) == expected


def test_a_bare_disk_size_is_in_gib():
    assert node(vm_disk=30).root_disk.size == 30 * GIB


@pytest.mark.parametrize("mac", ["52:54:00:AB:CD:EF", "52-54-00-ab-cd-ef", "5254.00ab.cdef"])
def test_a_mac_has_one_form(mac):
    assert node(vm_mac=mac).nics[0].mac == "52:54:00:ab:cd:ef"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_any_editor_saves_them(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my keys.pub").write_bytes(f"# José's\r\n{KEY}\r\n\r\n".encode(encoding))
    (tmp_path / "user data").write_bytes("#cloud-config\r\nruncmd: [echo é]\r\n".encode(encoding))
    spec = node(tmp_path, vm_ssh_keys="~/my keys.pub", vm_user_data="user data")
    assert spec.ssh_keys == (KEY,)
    assert spec.user_data[0].text == "#cloud-config\nruncmd: [echo é]\n"


def test_layers_merge_in_name_order():
    spec = node(
        vm_tags__z="last",
        vm_tags="first",
        vm_tags__a="second",
        vm_extra_disks={"data": {"size": "1G", "ssd": True}},
        vm_extra_disks__big={"data": {"size": "9G"}, "log": "2G"},
    )
    assert spec.tags == ("first", "second", "last")
    assert [(disk.name, disk.size // GIB, disk.ssd) for disk in spec.extra_disks] == [
        ("data", 9, True),
        ("log", 2, False),
    ]


def test_a_network_gives_the_prefix_the_gateway_and_dns():
    (nic,) = node(vm_ip="192.168.150.5").nics
    assert (nic.ip, nic.gateway, nic.dns, nic.dns_search) == (
        "192.168.150.5/24",
        "192.168.150.1",
        ("192.168.150.1",),
        ("lab.internal",),
    )


def test_a_bridge_wins_over_an_inherited_network():
    (nic,) = node(vm_bridge="br0", vm_ip="10.0.0.5/24", vm_gateway="10.0.0.1", vm_vlan=20).nics
    assert (nic.network, nic.bridge, nic.dns, nic.vlan, nic.guest_vlan) == (None, "br0", ("10.0.0.1",), None, 20)


def test_more_nics_follow_the_first():
    nics = node(vm_nics={"storage": {"bridge": "br1", "ip": "10.1.0.5/24", "mtu": 9000}}).nics
    assert [(nic.name, nic.network or nic.bridge, nic.gateway) for nic in nics] == [
        ("primary", "lab", None),
        ("storage", "br1", None),
    ]


def test_without_a_network_the_short_form_fills_in_the_first_nic():
    nics = node(vm_network=None, vm_ip="10.0.0.5/24", vm_nics={"lan": {"bridge": "br0"}, "wan": {"bridge": "br1"}}).nics
    assert [(nic.name, nic.ip) for nic in nics] == [("lan", "10.0.0.5/24"), ("wan", "dhcp")]


def test_the_catalogue_decides_the_first_boot_and_the_user():
    assert [(spec.first_boot, spec.user) for spec in (node(), node(vm_image="Flatcar-Stable"))] == [
        ("cloud-init", "kiln"),
        ("ignition", "core"),
    ]


def test_groups_may_have_other_names():
    groups = {"masters": {"a": {}}, "nodes": {"a": {}, "b": {}}, "workers": {"not-ours": {}}}
    inventory, _ = resolved(groups, {"cluster_groups": {"control_plane": "masters", "workers": "nodes"}})
    assert {name: spec.role for name, spec in inventory.nodes.items()} == {"a": Role.CONTROL_PLANE, "b": Role.WORKER}


def test_a_node_may_go_only_where_its_address_fits():
    hypervisors = {"one": {}, "two": {"libvirt_networks": {"lab": {"cidr": "10.2.0.0/24"}}}}
    inventory, problems = resolved({"libvirt_hosts": hypervisors, "vms": {"a": {"vm_ip": "10.2.0.5"}, "b": {}}})
    assert problems.errors == []
    assert [spec.hypervisors for spec in inventory.nodes.values()] == [("two",), ("one", "two")]


def test_a_hypervisor_is_reached_as_ansible_reaches_it():
    variables = {
        "ansible_host": "10.0.0.2",
        "ansible_user": "admin",
        "ansible_port": 2222,
        "ansible_ssh_common_args": "-J 'a b'",
    }
    inventory, _ = resolved({"libvirt_hosts": {"one": variables}})
    assert inventory.hypervisors["one"].ssh == ("-l", "admin", "-p", "2222", "-J", "a b", "10.0.0.2")
