"""Patches as people write them, judged by what the real talosctl makes of them beside Kiln's own."""

from dataclasses import replace

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.blueprint import Blueprint
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.patch import nested
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.provisioning import validated
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role

from tests.unit.talos.specs import node

DELETE = {"$patch": "delete"}
NODE_IP, ETCD = "machine.kubelet.nodeIP.validSubnets", "cluster.etcd.advertisedSubnets"
SERVERS, TAINTS = "machine.network.nameservers", "machine.kubelet.extraConfig.registerWithTaints"
ARGS, ROUTES = "cluster.apiServer.extraArgs", "LinkConfig nic-primary.routes"
OTHER = ["10.8.0.0/24"]
WORKER = {"role": Role.WORKER}
SECOND_NIC = {"vm_nics": {"san": {"bridge": "br1", "mac": "52:54:00:00:00:12"}}}


def doc(kind, **fields):
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def interface(**fields):
    return {"machine.network.interfaces": [fields]}


BLOCK = doc("NetworkDefaultActionConfig", ingress="block")


def allow(*ports):
    selector = {"ports": list(ports), "protocol": "tcp"}
    return doc("NetworkRuleConfig", name="in", portSelector=selector, ingress=[{"subnet": "0.0.0.0/0"}])


@pytest.fixture
def apply(make_run):
    def apply(patches, given):
        listed = patches if isinstance(patches, list) else [patches]
        spec = node(talos_patches=[each if "kind" in each else nested(each) for each in listed], **given)
        # As a libvirt network fills them in.
        first = replace(spec.nics[0], gateway="10.9.0.1", dns=spec.nics[0].dns or ("10.9.0.1",))
        spec, problems = replace(spec, nics=(first, *spec.nics[1:])), Problems()
        return validated(Blueprint(make_run(node(), vip="10.9.0.10")), spec, problems), problems

    return apply


@pytest.mark.parametrize(
    ("patches", "given", "expected"),
    [
        ({"cluster.apiServer.admissionControl": DELETE}, {}, {"cluster.apiServer.admissionControl": None}),
        (
            {"machine.nodeLabels": {"node.kubernetes.io/exclude-from-external-load-balancers": DELETE}},
            {},
            {"machine.nodeLabels.node.kubernetes.io/exclude-from-external-load-balancers": None},
        ),
        ({NODE_IP: OTHER, ETCD: OTHER}, {}, {NODE_IP: OTHER, ETCD: OTHER}),
        ([{NODE_IP: DELETE}, {NODE_IP: OTHER}], {}, {NODE_IP: OTHER}),
        ({NODE_IP: ["!10.9.0.10/32"]}, {}, {NODE_IP: ["10.9.0.0/24", "!10.9.0.10/32"]}),
        ({"cluster.etcd.subnet": OTHER[0]}, {}, {ETCD: None}),
        ({"cluster.etcd.listenSubnets": OTHER}, {}, {ETCD: OTHER}),
        ({"cluster.etcd.listenSubnets": ["10.0.0.0/8"]}, {}, {ETCD: ["10.9.0.0/24"]}),
        ({"cluster": {"allowSchedulingOnMasters": False}}, {}, {"cluster.allowSchedulingOnControlPlanes": None}),
        (
            {f"{ARGS}.service-account-issuer": "https://id.test"},
            {},
            {f"{ARGS}.api-audiences": "https://kubernetes.default.svc.cluster.local,https://id.test"},
        ),
        (
            {TAINTS: [{"key": "a", "value": "2", "effect": "NoSchedule"}]},
            WORKER | {"node_taints": "a=1:NoSchedule"},
            {TAINTS: [{"key": "a", "value": "2", "effect": "NoSchedule"}]},
        ),
        ({SERVERS: ["9.9.9.9"]}, {}, {SERVERS: ["9.9.9.9"], "ResolverConfig.nameservers": None}),
        ({SERVERS: ["9.9.9.9"]}, {"vm_dns": "10.9.0.2"}, {SERVERS: ["10.9.0.2", "9.9.9.9"]}),
        ({"machine.network.searchDomains": ["a.test"]}, {}, {SERVERS: ["10.9.0.1"]}),
        ({"machine.network.disableSearchDomain": True}, {}, {SERVERS: ["10.9.0.1"]}),
        ([doc("ResolverConfig", **DELETE), {SERVERS: ["9.9.9.9"]}], {}, {SERVERS: ["9.9.9.9"]}),
        (
            doc("ResolverConfig", nameservers=[{"address": "9.9.9.9"}]),
            {},
            {"ResolverConfig.nameservers": [{"address": "9.9.9.9"}]},
        ),
        ({"machine.network.hostname": "cp-1"}, {}, {"machine.network.hostname": "cp-1", "HostnameConfig.auto": None}),
        ({"machine.features.stableHostname": True}, {}, {"machine.network.hostname": "cp-1"}),
        (
            doc("LinkConfig", name="nic-primary", routes=[{"gateway": "10.9.0.2"}]),
            {},
            {ROUTES: [{"gateway": "10.9.0.2"}]},
        ),
        (
            doc("LinkConfig", name="nic-primary", routes=[{"gateway": "10.9.0.2", "metric": 2000}]),
            {},
            {ROUTES: [{"gateway": "10.9.0.1", "metric": 1024}, {"gateway": "10.9.0.2", "metric": 2000}]},
        ),
        (interface(interface="eth1", addresses=["10.8.0.11/24"]), SECOND_NIC, {"DHCPv4Config nic-san.name": None}),
        (interface(interface="eth0", vip={"ip": "10.9.0.10"}), {}, {"Layer2VIPConfig 10.9.0.10.link": None}),
        ([BLOCK, allow("50000-50001", 6443)], {}, {"NetworkDefaultActionConfig.ingress": "block"}),
    ],
)
def test_what_the_user_wrote_beats_kilns_guess(apply, patches, given, expected):
    config, problems = apply(patches, given)
    assert problems.errors + [line for line in problems.warnings if "Talos warns" not in line] == []
    assert {path: config.settings.get(path) for path in expected} == expected


@pytest.mark.parametrize(
    ("patches", "given", "message"),
    [
        ({"machine.network.hostname": "other"}, {}, "would register as other, and Kiln looks for cp-1"),
        ([doc("HostnameConfig", **DELETE), {"machine.network.hostname": "other"}], {}, "would register as other"),
        (doc("HostnameConfig", hostname="other"), {}, "would register as other"),
        ({"machine.kubelet.extraArgs.hostname-override": "other"}, {}, "would register as other"),
        ({"machine.kubelet": {"registerWithFQDN": False}}, {"vm_hostname": "a.test"}, "would register as a,"),
        ({"machine.kubelet.skipNodeRegistration": True}, {}, "remove machine.kubelet.skipNodeRegistration"),
        ({"machine.type": "init"}, {}, "machine.type contradicts"),
        ({"machine.ca.crt": "YQ=="}, WORKER, "machine.ca is not the cluster's"),
        ({"cluster.controlPlane.localAPIServerPort": 443}, {}, "on port 6443"),
        ([BLOCK, allow(50000)], {}, "lets the controller reach TCP 6443"),
        (BLOCK, WORKER, "lets the controller reach TCP 50000"),
        ({"cluster.apiServer.admissionControl": DELETE}, WORKER, "only to the nodes that do"),
        ({ETCD: OTHER}, WORKER, "to the control plane alone"),
    ],
)
def test_what_would_lock_kiln_out_is_refused(apply, patches, given, message):
    (error,) = apply(patches, given)[1].errors
    assert error.startswith("cp-1: talos_patches") and message in error


@pytest.mark.parametrize(
    ("patches", "given", "message"),
    [
        (
            {"machine.install": {"extraKernelArgs": ["quiet"], "grubUseUKICmdline": False}},
            {"vm_firmware": "uefi"},
            "use talos_kernel_args",
        ),
        ({"machine.install.disk": "/dev/sdb"}, {}, "stays on the root disk"),
        ({"machine.nodeTaints.a": "b:NoSchedule"}, WORKER, "use node_taints"),
        ({"machine.nodeLabels": {"node-role.kubernetes.io/web": "x"}}, WORKER, "put it in node_labels"),
        (doc("HostnameConfig", **DELETE), {}, "lost its hostname"),
        (doc("LinkConfig", name="nic-primary", **DELETE), {}, "lost the address 10.9.0.11"),
        (
            doc("LinkAliasConfig", name="lan", selector={"match": 'mac(link.permanent_addr) == "52:54:00:00:00:11"'}),
            {},
            "call that link nic-primary",
        ),
        (interface(interface="eth0", addresses=["10.9.0.50/24"]), {}, "replaces none"),
        (interface(interface="ens18", addresses=["10.9.0.50/24"]), {"vm_ip": "dhcp"}, "give the address as vm_ip"),
        (interface(deviceSelector={"physical": True}, dhcp=True), {}, "keeps 10.9.0.11/24 too"),
        (interface(interface="br0", bridge={"interfaces": ["eth0"]}), {}, "takes in nic-primary"),
        (
            doc("LinkConfig", name="nic-primary", routes=[{"gateway": "10.9.0.2"}]),
            {"vm_gateway": "10.9.0.1"},
            "two default routes",
        ),
    ],
)
def test_what_stacks_or_does_nothing_is_a_warning(apply, patches, given, message):
    _, problems = apply(patches, given)
    assert problems.errors == []
    (warning,) = problems.warnings
    assert message in warning


def test_kernel_arguments_beside_a_uki_are_named_by_any_talosctl(apply):
    _, problems = apply({"machine.install.extraKernelArgs": ["quiet"]}, {})
    assert "talos_kernel_args" in str(problems.errors + problems.warnings)
