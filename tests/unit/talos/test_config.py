"""Machine configs, as the real talosctl generates and validates them."""

from dataclasses import replace

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.changes import Kind
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.blueprint import Blueprint
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.effects import Effect, effect_of
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.machine_config import MachineConfig
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.network import seed_network
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.node import Running
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.patches import BadConfig
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.schematic import PLAIN, Schematic
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role

from tests.unit.talos.specs import existing, node


@pytest.fixture
def config_of(make_run):
    return lambda spec, **given: Blueprint(make_run(node(), **given)).config(spec)


def test_a_server_gets_its_network_by_mac_and_the_vip_on_the_link_that_has_its_subnet(config_of):
    nics = {
        "lan": {
            "bridge": "br1",
            "mac": "52:54:00:00:00:12",
            "ip": "10.8.0.11/24",
            "ip6": "fd00::11/64",
            "mtu": 9000,
            "model": "e1000",
        },
        "wan": {"bridge": "br2", "mac": "52:54:00:00:00:13", "ip6": "dhcp", "gateway": "10.7.0.1"},
    }
    spec = node("cp-1.example.com", vm_gateway="10.9.0.1", vm_dns="10.9.0.2", vm_dns_search="lab.test", vm_nics=nics)
    settings = config_of(spec, vip="10.8.0.10").settings
    expected = {
        "cluster.controlPlane.endpoint": "https://10.8.0.10:6443",
        "HostnameConfig.hostname": "cp-1.example.com",
        "machine.kubelet.registerWithFQDN": True,
        "machine.kubelet.nodeIP.validSubnets": ["10.9.0.0/24"],
        "cluster.etcd.advertisedSubnets": ["10.9.0.0/24"],
        "LinkAliasConfig nic-lan.selector.match": 'mac(link.permanent_addr) == "52:54:00:00:00:12"',
        "LinkConfig nic-primary.routes": [{"gateway": "10.9.0.1", "metric": 1024}],
        "LinkConfig nic-lan.addresses": [{"address": "10.8.0.11/24"}, {"address": "fd00::11/64"}],
        "LinkConfig nic-lan.mtu": 9000,
        "LinkConfig nic-wan.routes": None,
        "DHCPv4Config nic-wan.routeMetric": 1026,
        "DHCPv6Config nic-wan.routeMetric": 1026,
        "ResolverConfig.nameservers": [{"address": "10.9.0.2"}],
        "ResolverConfig.searchDomains.domains": ["lab.test"],
        "Layer2VIPConfig 10.8.0.10.link": "nic-lan",
    }
    assert {path: settings.get(path) for path in expected} == expected


def test_a_guest_that_must_tag_its_vlan_has_its_address_and_the_vip_there(config_of):
    spec = node()
    spec = replace(spec, nics=(replace(spec.nics[0], guest_vlan=30),))
    settings = config_of(spec, vip="10.9.0.10").settings
    assert (settings["VLANConfig vlan30-0011.parent"], settings["VLANConfig vlan30-0011.vlanID"]) == ("nic-primary", 30)
    assert settings["VLANConfig vlan30-0011.addresses"] == [{"address": "10.9.0.11/24"}]
    assert settings["Layer2VIPConfig 10.9.0.10.link"] == "vlan30-0011"
    assert "LinkConfig nic-primary.addresses" not in settings
    assert seed_network(spec.nics)["vlans"] == {
        "vlan30-0011": {"id": 30, "link": "eth0", "addresses": ["10.9.0.11/24"]}
    }


def test_a_worker_gets_no_vip_no_ca_key_and_only_labels_that_it_may_set(config_of, bundle):
    labels = {"tier": "web", "node-role.kubernetes.io/web": "", "topology.kubernetes.io/zone": "a"}
    spec = node("w", Role.WORKER, node_labels=labels, node_taints="gpu:NoSchedule", vm_disk_options={"bus": "virtio"})
    config = config_of(spec, vip="10.9.0.10")
    machine = next(yaml.safe_load_all(config.text))["machine"]
    assert machine["nodeLabels"] == {"tier": "web", "topology.kubernetes.io/zone": "a"}
    assert machine["kubelet"]["extraConfig"]["registerWithTaints"] == [{"key": "gpu", "effect": "NoSchedule"}]
    assert machine["install"]["disk"] == "/dev/vda"
    assert "Layer2VIPConfig" not in config.text
    assert bundle["certs"]["os"]["key"] not in config.text


def test_patches_apply_in_order_and_empty_ones_do_nothing(config_of):
    first = {"machine": {"sysctls": {"a": "1", "b": "1"}}, "cluster": {"network": {"cni": {"name": "none"}}}}
    last = "machine: {sysctls: {b: '2'}}\n---\napiVersion: v1alpha1\nkind: TimeSyncConfig\nntp: {servers: [ntp.test]}\n"
    config = config_of(node(talos_patches=[first, {}, "# nothing\n", last]))
    assert [config.settings[f"machine.sysctls.{name}"] for name in "ab"] == ["1", "2"]
    assert config.settings["TimeSyncConfig.ntp.servers"] == ["ntp.test"]
    assert not config.has_cni


@pytest.mark.parametrize(
    ("patch", "complaint"),
    [
        ({"machine": {"registrys": {"password": "hunter2"}}}, "unknown keys: machine.registrys.password"),
        ({"machine": {"filez": [{"content": "a\nhunter2: b\n"}]}}, "filez"),
        ({"machine": {"certSANs": "hunter2"}}, "cannot (unmarshal|construct)"),
        ({"cluster": {"network": {"cni": {"name": "calico"}}}}, "cni name should be one of"),
        ({"op": "add", "path": "/machine/x", "value": "hunter2"}, "not a strategic merge patch"),
        ("machine:\n  token: [hunter2\n", "not valid YAML"),
    ],
)
def test_a_bad_patch_is_named_and_not_quoted(config_of, patch, complaint):
    good = {"machine": {"sysctls": {"a": "1"}}}
    with pytest.raises(BadConfig, match=complaint) as raised:
        config_of(node(talos_patches=[good, patch, good]))
    assert raised.value.source == "talos_patches[1]"
    assert "hunter2" not in str(raised.value)


def test_a_founded_cluster_keeps_its_versions_and_a_running_node_its_own(make_run):
    spec = node()
    run = make_run(spec, talos_version="1.12.9", talos_kubernetes_version="1.35.0")
    facts = {"talos_version": "v1.12.1", "talos_kubernetes_version": "v1.34.0", "talos_schema": "v1.12"}
    run.remember(founded=True, facts=facts)
    new = Blueprint(run).config(spec)
    assert new.installer.endswith(f"/nocloud-installer/{PLAIN.id}:v1.12.1")
    assert list(new.kubernetes_versions.values()) == ["v1.34.0"] * 5

    ahead = MachineConfig(new.text.replace("v1.34.0", "v1.34.5").replace("v1.12.1", "v1.12.2"))
    assert Blueprint(run).config(spec, Running("v1.12.2", PLAIN.id, ahead, ahead)).settings == ahead.settings


def test_a_node_from_the_users_image_keeps_that_images_extensions(make_run):
    spec = node(vm_image={"template": "mine"})
    blueprint = Blueprint(make_run(spec))
    running = Running("v1.12.6", "f" * 64, *[MachineConfig("")] * 2)
    assert blueprint.schematic_id(spec, running) == "f" * 64
    assert blueprint.schematic_id(node(), running) == PLAIN.id


def test_a_diff_shows_paths_and_only_harmless_values():
    before = MachineConfig("machine: {token: old-secret, network: {}, sysctls: {a: '1'}}")
    after = MachineConfig(
        "machine: {token: new-secret, sysctls: {a: '2'}}\n---\n{kind: RegistryAuthConfig, name: r, password: 7}"
    )
    changes = {c.field: (c.before, c.after) for c in before.changes_to(after, Kind.LIVE, lambda value: "digest")}
    assert changes["machine.token"] == ("hidden digest", "hidden digest")
    assert changes["machine.sysctls.a"] == ("1", "2")
    assert changes["RegistryAuthConfig r.password"] == ("absent", "hidden digest")
    assert "machine.network" not in changes


@pytest.mark.parametrize(("extensions", "agent"), [([], False), (["qemu-guest-agent"], True)])
def test_the_agent_flag_and_the_image_follow_the_extensions(make_run, factory, extensions, agent):
    run = make_run(spec := node(talos_extensions=extensions))
    shaped = DISTRIBUTION.shape(run, replace(run.machines["cp-1"], arch="aarch64"), spec)
    assert shaped.guest_agent is agent
    assert shaped.image.url == f"{factory.url}/image/{Schematic.of(extensions).id}/v1.12.11/nocloud-arm64.qcow2"


def test_an_installers_seed_has_the_address_and_no_secret(make_run, bundle):
    run = make_run(spec := node(vm_image="talos-iso", vm_gateway="10.9.0.1"))
    seed = DISTRIBUTION.seed(run, run.machines["cp-1"], spec, {"instance-id": "i"})
    assert seed["user-data"] == "#cloud-config\n"
    assert yaml.safe_load(seed["network-config"])["ethernets"]["eth0"] == {
        "match": {"macaddress": "52:54:00:00:00:11"},
        "addresses": ["10.9.0.11/24"],
        "routes": [{"to": "default", "via": "10.9.0.1", "metric": 1024}],
    }


def test_brought_secrets_are_used_and_cannot_change(make_run, bundle):
    other = bundle | {"trustdinfo": {"token": "abcdef.0123456789abcdef"}}
    run, problems = make_run(node(), talos_secrets=other), Problems()
    assert DISTRIBUTION.mint(run.inventory) == other
    DISTRIBUTION.prepare(run, problems)
    assert "talos_secrets: differs from what the cluster was made with" in problems.errors[0]


def test_a_servers_taints_need_no_value(config_of):
    settings = config_of(node(node_taints=["plain:NoSchedule", "gpu=a100:NoExecute"])).settings
    assert [settings[f"machine.nodeTaints.{key}"] for key in ("plain", "gpu")] == ["NoSchedule", "a100:NoExecute"]


def test_a_deprecated_field_is_a_warning(make_run):
    problems = Problems()
    patch = {"machine": {"network": {"interfaces": [{"interface": "eth9", "cidr": "10.1.0.1/24"}]}}}
    DISTRIBUTION.prepare(make_run(node(talos_patches=patch)), problems)
    assert problems.errors == []
    (warning,) = problems.warnings
    assert warning.startswith('cp-1: talos_patches: Talos warns: "eth9": machine.network.interface.cidr is deprecated')


def test_without_a_vip_a_new_node_joins_through_a_server_that_is_there_and_keeps_it(make_run):
    first, second = node(), node("cp-2", vm_ip="10.9.0.12/24")
    run = existing(make_run(first, second))
    assert Blueprint(run).endpoint(first) == "https://10.9.0.11:6443"
    founding = Blueprint(run).config(first)
    run.remember(founded=True)
    rebuilt = Blueprint(run).config(first)
    assert rebuilt.settings["cluster.controlPlane.endpoint"] == "https://10.9.0.12:6443"
    for config in (founding, rebuilt):
        assert Blueprint(run).config(first, Running("v1.12.11", PLAIN.id, config, config)).settings == config.settings

    run.machines["cp-1"].fresh = True
    assert Blueprint(run).endpoint(node("w", Role.WORKER)) == "https://10.9.0.12:6443"
    run.operation = "restore"
    assert Blueprint(run).endpoint(first) == "https://10.9.0.11:6443"


def test_secure_boot_takes_the_signed_iso_and_installer_and_firmware_without_keys(make_run):
    run, problems = make_run(spec := node(vm_secure_boot=True, vm_image="talos-iso")), Problems()
    DISTRIBUTION.check(run.inventory, problems)
    DISTRIBUTION.prepare(run, problems)
    assert problems.errors == []
    shaped = DISTRIBUTION.shape(run, run.machines["cp-1"], spec)
    assert (shaped.image.iso.rpartition("/")[2], shaped.vendor_keys) == ("nocloud-amd64-secureboot.iso", False)
    assert "/nocloud-installer-secureboot/" in Blueprint(run).config(spec).installer


def test_a_node_that_boots_securely_keeps_a_signed_installer_whatever_the_inventory_says(make_run):
    spec = node(vm_image={"template": "mine"})
    running = Running("v1.12.6", "f" * 64, *[MachineConfig("")] * 2, secure_boot=True)
    assert "/nocloud-installer-secureboot/" in Blueprint(make_run(spec)).config(spec, running).installer


def test_secure_boot_is_refused_with_a_disk_image_that_would_not_turn_it_on(make_run):
    problems = Problems()
    DISTRIBUTION.prepare(make_run(node(vm_secure_boot=True)), problems)
    assert "enrols no keys, so it would boot without Secure Boot; set vm_image: talos-iso" in problems.errors[0]


@pytest.mark.parametrize(
    ("path", "effect"),
    [
        ("cluster.etcd.extraArgs.log-level", Effect.REBOOT),
        ("machine.files", Effect.REBOOT),
        ("machine.env.HTTP_PROXY", Effect.REBOOT),
        ("machine.features.diskQuotaSupport", Effect.REBOOT),
        ("machine.registries.config.registry.test.auth.password", Effect.REBOOT),
        ("machine.registries.mirrors.docker.io.endpoints", Effect.NOW),
        ("machine.install.image", Effect.NOW),
        ("machine.sysctls.vm.swappiness", Effect.NOW),
        ("cluster.apiServer.extraArgs.v", Effect.NOW),
        ("LinkConfig nic-primary.mtu", Effect.NOW),
        ("machine.install.extraKernelArgs", Effect.INSTALL),
        ("cluster.coreDNS.image", Effect.MANIFESTS),
        ("KubeInlineManifestConfig mine.manifest", Effect.MANIFESTS),
        ("VolumeConfig EPHEMERAL.provisioning.maxSize", Effect.NEW_VOLUME),
    ],
)
def test_each_setting_has_its_moment(path, effect):
    assert effect_of(path) is effect


def test_a_config_remembers_what_upgrade_has_yet_to_do_for_it(make_run):
    install = {"machine": {"install": {"extraKernelArgs": ["quiet"], "grubUseUKICmdline": False}}}
    patches = [install, {"cluster": {"proxy": {"mode": "ipvs"}}}]
    run = make_run(node())
    run.remember(founded=True)

    def applied(spec, active):
        return Blueprint(run).config(spec, active and Running("v1.12.11", PLAIN.id, active, active))

    plain = applied(node(), None)
    patched = applied(node(talos_patches=patches), plain)
    assert (applied(node(), plain).due, patched.due) == (set(), {Effect.INSTALL, Effect.MANIFESTS})
    assert applied(node(talos_patches=patches), patched).due == patched.due
    assert applied(node("w", Role.WORKER, talos_patches=patches), plain).due == {Effect.INSTALL}
    assert applied(node(talos_patches=patches), None).due == {Effect.INSTALL}
    assert applied(node(talos_patches=patches, vm_image="talos-iso"), None).due == set()
