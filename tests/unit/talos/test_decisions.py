import hashlib
import platform
from datetime import timedelta

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos import talosctl
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.blueprint import Blueprint, founder_of
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.checks import check_inventory
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.founding import needs_founding
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.node import NodeApi
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.talosconfig import converge_talosconfig
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.versions import Pins
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes import credentials

from tests.lab.files import FileServer
from tests.unit.talos.specs import inventory, node, settings


@pytest.mark.parametrize(
    ("of_node", "of_cluster", "complaint"),
    [
        ({"vm_disk": "8G"}, {}, "cp-1: vm_disk: 8G is too small for Talos; use at least 10G"),
        ({"vm_memory": "1G"}, {}, "cp-1: vm_memory: 1G is too small"),
        ({"vm_cpu_type": "KVM64"}, {}, "lacks x86-64-v2"),
        ({"vm_image": "debian-13"}, {}, "debian-13 is not Talos"),
        ({"vm_ip": "dhcp"}, {}, "set a static vm_ip, cluster_vip or cluster_endpoint"),
        ({"talos_patches": "- op: remove\n  path: /a\n"}, {}, "talos_patches: is not a strategic merge patch"),
        ({}, {"talos_version": "1.11.5"}, "too old"),
        ({}, {"talos_version": "1.12.6", "talos_kubernetes_version": "1.36.0"}, "from v1.30 to v1.35"),
        ({}, {"talos_version": "1.13.0", "talos_kubernetes_version": "1.30.9"}, "from v1.31 to v1.36"),
        ({}, {"talos_secrets": {"cluster": {"id": "x"}}}, "talos_secrets: has no cluster.secret"),
    ],
)
def test_preflight_names_what_validate_misses(of_node, of_cluster, complaint):
    problems = Problems()
    check_inventory(inventory(node(**of_node), **of_cluster), problems)
    (error,) = problems.errors
    assert complaint in error


def test_two_servers_may_not_share_their_name_in_etcd():
    problems = Problems()
    check_inventory(inventory(node("cp.east.test"), node("cp.west.test", vm_ip="10.9.0.12/24")), problems)
    assert "cp.west.test: vm_hostname: etcd would call both it and cp.east.test cp" in problems.errors[0]


def test_defaults_follow_the_talos_version():
    assert Pins.choose({}) == Pins("v1.12.11", "v1.35.4", "v1.12")
    assert Pins.choose({"talos_version": "v1.14.0"}) == Pins("v1.14.0", "v1.37.0", "v1.13")


def test_a_cluster_is_founded_only_when_every_server_says_that_it_has_none(make_run):
    run = make_run(node())
    assert needs_founding(run, {"cp-1": False, "cp-2": False}, {})
    assert not needs_founding(run, {"cp-1": False, "cp-2": True}, {"cp-3": "no route"})
    with pytest.raises(KilnError, match="these might: cp-2: no route"):
        needs_founding(run, {"cp-1": False}, {"cp-2": "no route"})
    run.unobserved = {"hv-2": "timed out"}
    with pytest.raises(KilnError, match="these might: hv-2: timed out"):
        needs_founding(run, {"cp-1": False}, {})
    run.unobserved = {}
    run.remember(founded=True)
    with pytest.raises(KilnError, match="Run the playbook restore"):
        needs_founding(run, {"cp-1": False}, {})


def test_the_run_after_a_killed_one_bootstraps_the_same_node_whatever_its_limit(make_run):
    run = make_run(node(), node("cp-2", vm_ip="10.9.0.12/24"))
    DISTRIBUTION.prepare(run, Problems())
    first = run.machines["cp-1"]
    first.selected = False
    assert founder_of(run).name == "cp-2"
    first.exists = True
    assert founder_of(run) is first


def test_a_node_whose_disk_is_not_mounted_yet_does_not_count_as_empty(monkeypatch):
    table = "NODE  SERVICE  STATE  HEALTH  LAST CHANGE  LAST EVENT\n::1  etcd  Waiting  ?  1s ago  Waiting for /var"
    monkeypatch.setattr(NodeApi, "_call", lambda self, command, *_: table if command == "service" else "NODE NAME")
    with pytest.raises(KilnError, match="its etcd is Waiting: Waiting for /var"):
        NodeApi(None, None, "::1").has_etcd_data()


def test_a_service_is_read_past_an_event_of_several_lines(monkeypatch):
    table = """NODE   SERVICE   STATE     HEALTH   LAST CHANGE   LAST EVENT
::1    apid      Running   OK       31m2s ago     Health check successful
::1    etcd      Failed    ?        1m0s ago      Failed to run pre stage: 2 error(s) occurred:
       timeout
::1    ext-new   Initialized   ?     ago   <none>
::1    kubelet   Running   OK       30m ago       Health check successful
"""
    monkeypatch.setattr(NodeApi, "_call", lambda *_: table)
    service = NodeApi(None, None, "::1").service
    assert service("kubelet").healthy
    assert str(service("etcd")) == "Failed: Failed to run pre stage: 2 error(s) occurred: timeout"
    assert service("ext-new").state == "Initialized"


def test_the_talosconfig_is_kept_until_it_nears_its_end(make_run, monkeypatch):
    run = make_run(node(), node("cp-2", vm_ip="10.9.0.12/24"), vip="10.9.0.10")
    file = run.state.path / "talosconfig"
    assert converge_talosconfig(Blueprint(run))
    first = yaml.safe_load(file.read_text())["contexts"]["lab"]
    assert (first["endpoints"], file.stat().st_mode & 0o777) == (["10.9.0.11", "10.9.0.12"], 0o600)
    assert not converge_talosconfig(Blueprint(run))
    monkeypatch.setattr(credentials, "RENEW_WITHIN", timedelta(days=366))
    assert converge_talosconfig(Blueprint(run))
    assert yaml.safe_load(file.read_text())["contexts"]["lab"]["crt"] != first["crt"]


def test_talosctl_is_downloaded_once_at_the_clusters_version_and_verified(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    name = "talosctl-linux-amd64"
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    program = b"#!/bin/sh\necho downloaded\n"
    with FileServer(tmp_path / "releases") as server:
        given = settings(talos_release_url=server.url(""))
        server.add(f"v1.99.0/{name}", program + b"# tampered")
        server.add("v1.99.0/sha256sum.txt", f"{hashlib.sha256(program).hexdigest()}  {name}\n")
        with pytest.raises(KilnError, match=r"Wrong checksum.*talos_binary"):
            talosctl.Talosctl.find(given, "v1.99.0")
        server.add(f"v1.99.0/{name}", program)
        talosctl.Talosctl.find(given, "v1.99.0")
    assert talosctl.Talosctl.find(given, "v1.99.0").run() == "downloaded\n"


def test_the_users_talosctl_must_be_one_and_new_enough(make_run):
    with pytest.raises(KilnError, match=r"older than Talos v1\.99\.0"):
        talosctl.Talosctl.find(make_run().cluster.settings, "v1.99.0")
    with pytest.raises(KilnError, match="is not a talosctl"):
        talosctl.Talosctl.find(settings(talos_binary=__file__), "v1.12.6")
