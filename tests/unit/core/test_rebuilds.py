"""What needs a rebuild, and what does not."""

import json
import sys
from dataclasses import replace

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.provenance import Provenance
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Record
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.rebuilds import (
    as_built,
    built_from,
    rebuild_changes,
    rewired,
    was_built_with,
    with_macs,
)
from sandbox.commands import run

from tests.lab.project import REPOSITORY
from tests.lab.released import FORMAT_1

from .support import KEY, node, resolved, warning
from .test_formats import SECRETS

FLATCAR = {"vm_image": "flatcar-stable"}
ROUTE = {"to": "10.8.0.0/16", "via": "192.168.150.9"}
RELEASED = [
    {},
    {"vm_gateway": "192.168.150.9", "vm_user": "operator"},
    {
        "vm_ip": "192.168.150.5",
        "vm_nics": {"b": {"bridge": "b", "vlan": 2, "ip": "10.0.0.5/24", "gateway": "10.0.0.1"}},
    },
    {"vm_network": None, "vm_ip": "10.0.0.5/24", "vm_nics": {"lan": {"bridge": "br0", "ip": "10.1.0.5/24"}}},
    {"vm_bridge": "br0", "vm_ip": "none", "vm_ip6": "fd00::5/64", "vm_gateway6": "fe80::1%eth0"},
    {"vm_user_data": {"password": "a", "ssh_authorized_keys": [KEY], "hostname": "b", "merge_how": "list()", "c": 1}},
    {"vm_user_data": ["#!/bin/sh\n", "\n#cloud-boothook\na", "#include-once\nfile:///a", "#cloud-config\n"]},
    {"vm_user_data": ["## template: jinja\n#cloud-config\nruncmd: [a]", "## template:jinja\nruncmd: [a]"]},
    {**FLATCAR, "vm_user_data": {"runcmd": ["a"]}},
    {**FLATCAR, "vm_ignition": [{"storage": {"files": [{"path": "/etc/hostname", "mode": 644, "user": None}]}}] * 2},
]
# Run in the released tree.
MARKS = """
import json, sys
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning import provenance, rebuilds
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets
from tests.unit.core.support import node
secrets = Secrets.parse(sys.argv[1], "secrets.yml")
for variables in json.load(sys.stdin):
    built = rebuilds.built_from(rebuilds.with_macs(node(**variables), None, secrets), secrets)
    print(json.dumps(provenance.Provenance("lab", "web", Role.VM, 0, built, provenance.Record()).to_details()))
"""


def spec(**variables):
    return with_macs(node(**variables), None, SECRETS)


def built(**variables):
    """As it comes back from a mark."""
    details = Provenance("lab", "web", Role.VM, 0, built_from(spec(**variables), SECRETS), Record()).to_details()
    return Provenance.from_details(json.loads(json.dumps(details))).built


def changes(before, after):
    edited = spec(**before | after)
    return [str(change) for change in rebuild_changes(built(**before), built_from(edited, SECRETS), edited)]


def test_what_the_first_release_built_needs_no_rebuild_and_no_new_mark(tmp_path):
    run("git", "-c", "safe.directory=*", "archive", f"--output={tmp_path}/old.tar", FORMAT_1, cwd=REPOSITORY)
    run("tar", "--extract", "--file=old.tar", cwd=tmp_path)
    python = ("env", "PYTHONPATH=collections", sys.executable, "-c", MARKS, SECRETS.dumps())
    marks = run(*python, cwd=tmp_path, input=json.dumps(RELEASED)).splitlines()
    for variables, mark in zip(RELEASED, map(json.loads, marks), strict=True):
        found = Provenance.from_details(mark)
        assert rebuild_changes(found.built, built_from(spec(**variables), SECRETS), spec(**variables)) == [], variables
        assert found.to_details() == mark


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ({}, {"vm_image": "debian-12"}, "vm_image: as built -> as in the inventory"),
        ({}, {"vm_user_data": "#cloud-config-archive\n- 'runcmd: [a]'"}, "vm_user_data: as built -> "),
        (FLATCAR, {"vm_ignition": {"storage": {}}}, "vm_ignition: as built -> "),
        ({"vm_ip": "192.168.150.5"}, {"vm_ip": "192.168.150.6"}, "vm_ip: 192.168.150.5/24 -> 192.168.150.6/24"),
        ({"vm_bridge": "br0"}, {"vm_vlan": 20}, "vm_vlan: none -> 20"),
        ({"vm_routes": ROUTE}, {"vm_extra_ips": "192.168.150.4"}, "vm_extra_ips: none -> 192.168.150.4/24"),
        ({}, {"vm_first_boot": "none"}, "vm_first_boot: cloud-init -> none"),
    ],
)
def test_a_change_names_its_variable(before, after, change):
    (shown,) = changes(before, after)
    assert shown.startswith(change)


@pytest.mark.parametrize("after", [{"vm_routes": []}, {"vm_dns": "9.9.9.9"}, {"vm_nics": {"lan": {"bridge": "br0"}}}])
def test_what_a_running_guest_can_take_needs_no_rebuild(after):
    assert changes({"vm_routes": ROUTE}, after) == []


def test_without_a_seed_names_and_addresses_change_at_once():
    before = {"vm_first_boot": "none", "vm_ip": "192.168.150.5"}
    after = {"vm_ip": "192.168.150.6", "vm_hostname": "www", "vm_nics": {"lan": {"bridge": "br0"}}}
    assert changes(before, after) == []
    wanted = spec(**before | after)
    assert as_built(wanted, rewired(built(**before), wanted)) == wanted
    assert rewired(built(**before), wanted).lifeline.ip == "192.168.150.6/24"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("vm_ssh_keys", KEY),
        ("vm_user_data", {"runcmd": []}),
        ("vm_dns", "9.9.9.9"),
        ("vm_ip", "10.0.0.5/24"),
        ("vm_vlan", 2),
    ],
)
def test_without_a_seed_what_needs_one_is_named(variable, value):
    assert "vm_first_boot: none" in warning(variable, vm_first_boot="none", vm_bridge="br0", **{variable: value})


def test_a_node_of_a_cluster_needs_a_seed():
    (error,) = resolved({"control_plane": {"a": {"vm_first_boot": "none"}}}, {"cluster_distribution": "k3s"})[1].errors
    assert error.startswith("a: vm_first_boot: Kiln must log in")


@pytest.mark.parametrize(
    ("own", "verdict"),
    [({}, False), ({"vm_user_data": {"runcmd": ["a"]}}, False), ({"vm_mac": "52:54:00:00:00:01"}, None)],
)
def test_a_mark_tells_its_own_seed_from_another_whatever_was_edited(own, verdict):
    edited = node(**own | {"vm_image": "debian-12", "vm_user_data": {"runcmd": ["b"]}})
    assert was_built_with(SECRETS, built(**own), edited) is True
    assert was_built_with(replace(SECRETS, seed="e" * 64), built(**own), node(**own)) is verdict
