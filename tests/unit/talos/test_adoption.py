"""`describe` and `inspect`, on configs that the real talosctl generated as its users do."""

import json
from dataclasses import dataclass, field, replace

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.adoption import ADOPTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.blueprint import Blueprint
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.bundle import kept
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.machine_config import MachineConfig
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.node import NodeApi, Running
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.schematic import PLAIN
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.talosctl import Talosctl, TalosctlError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.withheld import secrets_in
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.rebuilds import built_from
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets

from tests.standins.kubernetes.process import program
from tests.unit.talos.specs import node

VIP, KEY = "10.9.0.10", "aGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGhoaGg="
ENDPOINT = f"https://{VIP}:6443"
HOSTS = {"cp-1": 11, "cp-2": 12, "w-1": 21}
SHARED = {
    "machine": {
        "install": {"disk": "/dev/nvme0n1"},
        "network": {"nameservers": ["10.9.0.2"]},
        "files": [{"path": "/var/a.conf", "op": "create", "permissions": 0o600, "content": "MONITOR ups hunter2"}],
        "registries": {"config": {"r.test": {"auth": {"username": "me", "password": "hunter2-registry"}}}},
    },
    "cluster": {"network": {"podSubnets": ["10.42.0.0/16"]}},
}
SERVERS = {
    "machine": {"nodeLabels": {"node.kubernetes.io/exclude-from-external-load-balancers": {"$patch": "delete"}}},
    "cluster": {
        "allowSchedulingOnControlPlanes": True,
        "network": {"cni": {"name": "none"}},
        "apiServer": {
            "admissionControl": [{"name": "PodSecurity", "configuration": {"defaults": {"warn": "baseline"}}}]
        },
        "inlineManifests": [
            {"name": "plain", "contents": "kind: Namespace\nmetadata: {name: mine}\n"},
            {"name": "sealed", "contents": "kind: Secret\nstringData: {a: hunter2-manifest}\n"},
        ],
    },
}


def mac(name):
    return f"52:54:00:00:00:{HOSTS[name]}"


def older_network(name):
    link = {"interface": "enp0s2", "addresses": [f"10.9.0.{HOSTS[name]}/24"], "routes": [{"gateway": "10.9.0.1"}]}
    link |= {"vip": {"ip": VIP}} if name.startswith("cp") else {"vlans": [{"vlanId": 7, "dhcp": True}]}
    tunnel = {"interface": "wg0", "addresses": ["10.44.0.2/24"], "wireguard": {"privateKey": KEY}}
    return [{"machine": {"network": {"hostname": name, "interfaces": [tunnel, link] if name == "w-1" else [link]}}}]


def newer_network(name):
    documents = [
        {"kind": "HostnameConfig", "hostname": name, "auto": "off"},
        {"kind": "LinkConfig", "name": "enp0s2", "addresses": [{"address": f"10.9.0.{HOSTS[name]}/24"}]},
        {"kind": "Layer2VIPConfig", "name": VIP, "link": "enp0s2"},
    ]
    if name == "w-1":
        documents[-1] = {"kind": "WireguardConfig", "name": "wg0", "privateKey": KEY}
    return [{"apiVersion": "v1alpha1", **each} for each in documents]


@dataclass
class Answering:
    """What a node's API says."""

    name: str
    config: str
    talos: str = "v1.12.6"
    etcd: str = "0123456789abcdef"
    macs: list = field(default_factory=list)

    def answer(self, command, *arguments):
        address = {"address": f"10.9.0.{HOSTS[self.name]}/24", "linkName": "enp0s2", "scope": "global"}
        if command == "version":
            return json.dumps({"version": {"tag": self.talos}, "platform": {"name": "metal"}})
        if command == "etcd":
            return f"node {self.etcd} cp-1 https://a https://b false"
        found = {
            "machineconfig": {"v1alpha1": self.config},
            "links": {"enp0s2": {"hardwareAddr": (self.macs or [mac(self.name)])[0]}},
            "nodename": {"nodename": {"nodename": self.name}},
            "addresses": {"a": address},
            "addressspecs": {"a": address | {"layer": "configuration"}},
            "routespecs": {"r": {"dst": "", "gateway": "10.9.0.1", "outLinkName": "enp0s2", "layer": "platform"}},
            "affiliates": {name: {"addresses": [f"10.9.0.{host}"]} for name, host in HOSTS.items()},
        }.get(arguments[0], {})
        return "\n".join(json.dumps({"metadata": {"id": key}, "spec": spec}) for key, spec in found.items())


@pytest.fixture(scope="module")
def generate(bundle, tmp_path_factory):
    secrets = tmp_path_factory.mktemp("old") / "secrets.yaml"
    secrets.write_text(yaml.safe_dump(bundle))

    def generate(name, schema="v1.9", *more, output=None):
        is_server, network = name.startswith("cp"), newer_network if schema == "v1.12" else older_network
        flag = "--config-patch-control-plane" if is_server else "--config-patch-worker"
        patches = [SHARED, *([SERVERS] if is_server else []), *network(name), *more]
        return Talosctl(program("talosctl"), "").run(
            *("gen", "config", "homelab", ENDPOINT, f"--with-secrets={secrets}", f"--talos-version={schema}", "-o-"),
            f"--output-types={output or ('controlplane' if is_server else 'worker')}",
            "--kubernetes-version=1.34.1",
            *(f"{flag}={json.dumps(patch)}" for patch in patches),
        )

    return generate


@pytest.fixture(scope="module")
def older(generate):
    return {name: generate(name) for name in HOSTS}


@pytest.fixture
def nodes(older, generate, monkeypatch, tmp_path):
    nodes = {name: Answering(name, config) for name, config in older.items()}

    def call(api, *arguments, **_):
        for each in nodes.values():
            if api.address == f"10.9.0.{HOSTS[each.name]}":
                return each.answer(*arguments)
        raise TalosctlError("connection refused")

    monkeypatch.setattr(NodeApi, "_call", call)
    context = {"ca": "a", "crt": "b", "key": "c", "endpoints": ["10.9.0.11"]}
    (tmp_path / "config").write_text(json.dumps({"context": "old", "contexts": {"old": context}}))
    monkeypatch.setenv("TALOSCONFIG", str(tmp_path / "config"))
    return nodes


def unadopted(run):
    run.known_secrets = Secrets.mint("lab")
    for machine in run.machines.values():
        machine.built, machine.exists = replace(built_from(machine.spec, run.secrets), adopted=True), True
    return run


def describe(make_run, names=HOSTS):
    """No hypervisor knows a static address."""
    run = unadopted(make_run(*(node(name, Role.VM, vm_ip="dhcp", vm_mac=mac(name)) for name in names)))
    return ADOPTION(run).describe(list(run.machines.values()))


def spec_from(described, name, like=None, **changes):
    variables = described.nodes[like or name]
    layers = [described.cluster["talos_patches"], variables.get("talos_patches__group", [])]
    layers += [] if like else [variables.get("talos_patches__node", [])]
    given = {"vm_ip": f"10.9.0.{HOSTS.get(name, 99)}/24", "vm_mac": mac(like or name)}
    given |= {"talos_patches": [patch for layer in layers for patch in layer]}
    return node(name, described.roles[like or name], **given | changes)


def inspect(make_run, specs, vip=VIP, secrets=None):
    run, problems = unadopted(make_run(*specs, vip=vip)), Problems()
    run.known_secrets = secrets or run.known_secrets
    changes = ADOPTION(run).inspect(list(run.machines.values()), problems)
    return run, changes, "\n".join(problems.errors)


def running(nodes, name):
    return Running("v1.12.6", PLAIN.id, *[MachineConfig(nodes[name].config)] * 2, platform="metal")


@pytest.mark.parametrize("schema", ["v1.9", "v1.12"])
def test_the_description_gives_each_node_its_config_and_holds_no_secret(schema, nodes, generate, make_run, bundle):
    for each in nodes.values() if schema == "v1.12" else ():
        each.config = generate(each.name, schema)
    described = describe(make_run)
    lost = ["w-1: it keeps vlans only until replace"] if schema == "v1.9" else []
    assert [line.partition(";")[0] for line in described.unexpressed] == lost
    assert described.roles == {"cp-1": Role.CONTROL_PLANE, "cp-2": Role.CONTROL_PLANE, "w-1": Role.WORKER}
    assert described.nics["w-1"] == {mac("w-1"): {"ip": "10.9.0.21/24", "gateway": "10.9.0.1"}}
    versions = {"talos_version": "v1.12.6", "talos_kubernetes_version": "v1.34.1"}
    assert described.cluster.items() >= (versions | {"cluster_vip": VIP}).items()
    assert "cluster_endpoint" not in described.cluster
    text = repr(described)
    assert not [word for word in ("hunter2", KEY, bundle["trustdinfo"]["token"], "nvme0n1", "enp0s2") if word in text]
    assert "kind: Namespace" in text
    assert "talos_patches__node" not in described.nodes["cp-1"]

    run, changes, errors = inspect(make_run, [spec_from(described, name) for name in HOSTS])
    assert (changes, errors) == ({name: [] for name in HOSTS}, "")
    assert (kept(run.secrets), run.record.founded, run.record.facts.items() >= versions.items()) == (bundle, True, True)

    run.known_secrets = Secrets.parse(run.secrets.dumps(), "the file")
    blueprint, problems = Blueprint(run), Problems()
    DISTRIBUTION.prepare(run, problems)
    assert problems.errors == []
    for like in ("cp-1", "w-1"):
        new = blueprint.config(spec_from(described, "new", like))
        assert new.settings["machine.registries.config.r.test.auth.password"] == "hunter2-registry"
        assert (new.settings["machine.install.disk"], new.settings["cluster.clusterName"]) == ("/dev/sda", "homelab")
        assert not [word for word in (KEY, "enp0s2", "service-account-issuer") if word in new.text]
    rebuilt = blueprint.config(run.machines["w-1"].spec)
    assert KEY in rebuilt.text
    assert "enp0s2" not in rebuilt.text


def test_another_vip_moves_on_the_nodes_own_link_and_keeps_the_issuer(nodes, make_run):
    described = describe(make_run)
    run, _, _ = inspect(make_run, [spec_from(described, name) for name in HOSTS])
    run.inventory = replace(run.inventory, cluster=replace(run.cluster, vip="10.9.0.9"))
    settings = Blueprint(run).current(run.machines["cp-1"], running(nodes, "cp-1")).settings
    assert settings["Layer2VIPConfig 10.9.0.9.link"] == "enp0s2"
    assert "vip" not in settings["machine.network.interfaces"][0]
    assert settings["cluster.apiServer.extraArgs.service-account-issuer"] == ENDPOINT


def test_an_inventory_by_hand_keeps_the_network_and_may_not_drop_a_secret_or_move_the_cluster(nodes, make_run):
    _, changes, errors = inspect(make_run, [node("cp-1")], vip=None)
    assert not [change for change in changes["cp-1"] if "interfaces" in change.field or "install" in change.field]
    assert f"cp-1: cluster_endpoint: the node's is {ENDPOINT}" in errors
    assert "site.yml would drop the secret cluster.inlineManifests[sealed].contents" in errors
    assert "site.yml would change cluster.network.podSubnets" in errors
    assert "hunter2" not in errors + repr(changes)


def test_patches_that_say_the_network_themselves_are_not_doubled(nodes, make_run):
    spec = node("cp-1", talos_patches=[SHARED, SERVERS, *older_network("cp-1")])
    _, changes, errors = inspect(make_run, [spec])
    assert errors == ""
    assert not [change for change in changes["cp-1"] if change.field.startswith("machine.network")]


def test_a_cluster_that_kiln_released_is_taken_back_as_it_is(nodes, make_run):
    made = make_run(node("cp-1"), vip=VIP, talos_version="v1.12.6")
    nodes["cp-1"].config = Blueprint(made).config(made.machines["cp-1"].spec).text
    nodes["cp-1"].answer = lambda *words, own=nodes["cp-1"].answer: own(*words).replace("metal", "nocloud")
    run, changes, errors = inspect(make_run, [node("cp-1")], secrets=made.secrets)
    assert (changes, errors) == ({"cp-1": []}, "")
    assert Blueprint(run).footing(run.machines["cp-1"]) is None


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda n: {"etcd": "f" * 16}, "cp-2: vm_name: is a node of another cluster than cp-1"),
        (lambda n: {"config": n.config.replace("    id: ", "    id: x")}, "is a node of another cluster than cp-1"),
        (lambda n: {"config": n.config.replace("type: controlplane", "type: init")}, "its machine.type is init"),
        (lambda n: {"config": n.config.replace("type: controlplane", "type: worker")}, "move it to the group workers"),
        (lambda n: {"talos": "v1.11.5"}, "it runs Talos v1.11.5, and Kiln needs v1.12"),
        (lambda n: {"macs": ["52:54:00:00:00:99"]}, "is another machine, with none of this VM's MACs"),
    ],
)
def test_what_cannot_be_adopted_is_refused_before_a_secret_is_taken(spoil, complaint, nodes, make_run):
    nodes["cp-2"] = replace(nodes["cp-2"], **spoil(nodes["cp-2"]))
    run, _, errors = inspect(make_run, [node("cp-1"), node("cp-2", vm_ip="10.9.0.12/24", vm_mac=mac("cp-2"))])
    assert complaint in errors
    assert (run.secrets.sections, run.record.founded) == ({}, False)


def test_a_wrong_hostname_and_other_secrets_are_refused(nodes, make_run, bundle):
    assert "Kubernetes knows it as cp-1" in inspect(make_run, [node("cp-1", vm_hostname="other")])[2]
    others = replace(Secrets.mint("lab"), sections={"talos": bundle | {"trustdinfo": {"token": "other"}}})
    assert "has other secrets" in inspect(make_run, [node("cp-1")], secrets=others)[2]


def test_secrets_from_before_the_adoption_configure_nothing(nodes, make_run):
    run = make_run(node("cp-1"))
    run.machines["cp-1"].built = replace(built_from(run.machines["cp-1"].spec, run.secrets), adopted=True)
    with pytest.raises(KilnError, match="older than its adoption"):
        Blueprint(run).current(run.machines["cp-1"], running(nodes, "cp-1"))


def test_a_silent_node_and_another_clusters_are_named_and_left_out(nodes, make_run):
    nodes["w-1"].config = nodes["w-1"].config.replace("    id: ", "    id: x")
    assert "w-1: is a node of another Talos cluster" in describe(make_run).unexpressed[0]
    del nodes["w-1"]
    described = describe(make_run)
    assert (list(described.roles), described.unexpressed[0][:26]) == (["cp-1", "cp-2"], "w-1: is in no Talos group,")
    # A first worker must be able to take what is everyone's.
    assert "apiServer" not in repr(described.cluster["talos_patches"])


def test_a_missing_talosconfig_names_its_variable(nodes, make_run, monkeypatch):
    monkeypatch.setenv("TALOSCONFIG", "/nonexistent")
    with pytest.raises(KilnError, match="talos_talosconfig: cannot read /nonexistent"):
        describe(make_run)


def test_a_label_without_a_value_is_refused_and_rendered_as_a_stand_in(make_run):
    patch = {"apiVersion": "v1alpha1", "kind": "WireguardConfig", "name": "wg0", "privateKey": "kiln-kept:a:b"}
    run = make_run(spec := node(talos_patches=patch))
    with pytest.raises(KilnError, match="the cluster's secrets hold no kiln-kept:a:b"):
        Blueprint(run).config(spec)
    run.operation = "render"
    assert "WireguardConfig" in Blueprint(run).config(spec).text


@pytest.mark.parametrize(
    "document",
    [
        {"machine": {"env": {"https_proxy": "http://me:S3@proxy", "http_proxy": "http://proxy:3128"}}},
        {"machine": {"env": {"ANYTHING": "S3"}}},
        {"machine": {"systemDiskEncryption": {"state": {"keys": [{"static": {"passphrase": "S3"}, "slot": 0}]}}}},
        {"machine": {"registries": {"config": {"r": {"tls": {"clientIdentity": {"crt": "c", "key": "S3"}}}}}}},
        {"machine": {"pods": [{"spec": {"containers": [{"env": [{"name": "A", "value": "S3"}]}]}}]}},
        {"cluster": {"extraManifestHeaders": {"X-Any": "S3"}, "aescbcEncryptionSecret": ""}},
        {"cluster": {"extraManifests": ["https://a.test/plain.yaml", "https://a.test/m.yaml?sig=S3"]}},
        {"cluster": {"apiServer": {"extraArgs": {"oidc-client-secret": "S3", "oidc-issuer-url": "https://a.test"}}}},
        {"kind": "ExtensionServiceConfig", "name": "tailscale", "environment": ["TS_AUTHKEY=S3"]},
        {"kind": "RegistryAuthConfig", "name": "r", "username": "me", "identityToken": "S3"},
        {"kind": "SideroLinkConfig", "apiUrl": "https://a.test?jointoken=S3"},
        {"kind": "WireguardConfig", "name": "wg", "peers": [{"publicKey": KEY, "presharedKey": "S3"}]},
    ],
)
def test_the_secret_in_a_config_is_found_and_nothing_else(document):
    assert ["S3" in value for value in secrets_in([document]).values()] == [True]
