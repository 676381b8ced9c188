"""Reading an installer's k3s, and what Kiln makes of it."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s import identity, keys, layout
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.admission import admit
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.description import describe
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.files import join_file, wanted_files
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.installation import Installation
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.kept import PLACEHOLDER, hide
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.precedence import (
    effective,
    parse_arguments,
)
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.probe import Seen
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.steps import K3sSteps
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.takeover import plan_takeover
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.units import Service
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.nodes import Node
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Record

from tests.unit.k3s.runs import run_of

VERSION = "v1.34.1+k3s1"


def installed(name, *, ca="BEGIN CERTIFICATE one", agent_token="hunter2", units=None, **settings):
    paths = layout.Paths(name.startswith("server"), "/var/lib/rancher/k3s")
    files = {layout.NODE_PASSWORD: f"of-{name}\n", paths.trusted_ca: ca}
    files[paths.passwords] = f"hunter2,server,server,k3s:server\n{agent_token},node,node,k3s:agent\n"
    settings = {key.replace("_", "-"): value for key, value in settings.items()}
    existing = frozenset([] if "datastore-endpoint" in settings else [paths.etcd_log])
    units = {paths.unit: "[Service]\n"} | (units or {})
    return Installation(paths, "/bin/k3s", VERSION, name, settings, {}, paths.unit, units, (), files, existing)


def node(address, labels=None, taints=()):
    status = {"addresses": [{"type": "InternalIP", "address": address}], "nodeInfo": {"kubeletVersion": VERSION}}
    return Node({"metadata": {"labels": labels or {}}, "spec": {"taints": list(taints)}, "status": status})


def admitted(folder, *found, **inventory):
    run, problems = run_of(folder, **inventory), Problems()
    run.records.current = Record()
    by_name = dict(zip(run.machines, found, strict=False))
    admit(run, [run.machines[name] for name in by_name], by_name, problems)
    return run, "\n".join(problems.errors)


def test_a_unit_is_read_with_its_drop_ins_quotes_and_variables():
    unit = "[Service]\nEnvironmentFile=-/etc/default/%N\nEnvironment=A=unit 'B=b c'\nExecStart=/bin/k3s agent\n"
    command = "/bin/k3s \\\n# a remark\n  server \\\n\t'--x=100%%' --y=\"a b\" $MORE ${B} $$B \\\n\n"
    service = Service("k3s", "host", (unit, f"[Service]\nExecStart=\nExecStart={command}Restart=no\n"))
    environment = service.environment(['# C=1\nA="x \\"y\\""\nMORE=--one --two \nD=\'it\'"\'"\'s\'\n'])
    assert service.environment_files == ["/etc/default/k3s"]
    assert environment == {"A": 'x "y"', "B": "b c", "MORE": "--one --two", "D": "it's"}
    assert service.command(environment) == ["/bin/k3s", "server", "--x=100%", "--y=a b", "--one", "--two", "b c", "$B"]


def test_arguments_beat_files_and_files_beat_the_environment():
    command, flags = parse_arguments(["--debug", "server", "--disable", "c", "-d", "/srv", "--selinux=false"])
    files = {
        "config.yaml": "data-dir: /a\ndisable: [gone]\ntls-san: one\nselinux: true\nnode-name: file\n",
        "1.yaml": "disable: [a]\ntls-san+: [two]\n",
        "2.yaml": "disable+: b\n",
    }
    assert command == "server"
    assert effective(flags, files, {"K3S_NODE_NAME": "environment", "K3S_KUBECONFIG_MODE": "644", "OTHER": "x"}) == {
        "data-dir": "/srv",
        "debug": True,
        "disable": ["a", "b", "c"],
        "node-name": "file",
        "selinux": False,
        "tls-san": ["one", "two"],
        "write-kubeconfig-mode": "644",
    }


def test_a_stray_argument_is_refused_without_being_shown():
    with pytest.raises(KilnError, match="stray argument after debug") as refusal:
        parse_arguments(["server", "--debug", "hunter2"])
    assert "hunter2" not in str(refusal.value)


def test_the_kinds_of_flags_are_k3s_own():
    if not (folder := os.environ.get("KILN_CONTRACTS")):
        pytest.skip("KILN_CONTRACTS is not set")
    contract = json.loads(Path(folder, "k3s-flags.json").read_text())
    kinds = contract["server"] | contract["agent"]
    assert {key for key in kinds if kinds[key] == "bool"} == keys.SWITCHES
    assert {key for key in kinds if kinds[key] == "list"} == keys.LISTS
    assert contract["aliases"]["server"] == keys.ALIASES


@pytest.mark.parametrize(
    ("variable", "data"),
    [
        ("k3s_config", {"datastore-endpoint": "mysql://k3s:hunter2@tcp(db)/k3s"}),
        ("k3s_config", {"datastore-endpoint": "postgres://db/k3s?password=hunter2"}),
        ("k3s_config", {"etcd-s3-access-key": "hunter2", "etcd-s3-secret-key": "hunter2", "vpn-auth": "hunter2"}),
        ("k3s_config", {"kube-apiserver-arg": ["v=2", "oidc-client-secret=hunter2"]}),
        ("k3s_environment", {"AWS_SECRET_ACCESS_KEY": "hunter2", "MINE": "hunter2", "HTTP_PROXY": "me:hunter2@proxy"}),
        ("k3s_registries", {"configs": {"r.test": {"auth": {"username": "me", "password": "hunter2"}}}}),
        ("k3s_registries", {"mirrors": {"r.test": {"endpoint": ["https://me:hunter2@m.test"]}}}),
    ],
)
def test_a_secret_setting_stays_out_of_the_inventory_and_reaches_old_and_new_nodes(tmp_path, variable, data):
    public, hidden = hide(variable, data)
    assert "hunter2" not in str(public)
    run, written = run_of(tmp_path, servers=2, **{variable: public}), run_of(tmp_path, servers=2, **{variable: data})
    with pytest.raises(KilnError, match="the secrets hold no such value"):
        wanted_files(run, run.machines["server-1"], run.machines["server-1"].spec, "k3s")
    identity.keep(run, settings={"server-1": hidden})
    for name in ("server-1", "server-2"):
        files = [wanted_files(each, each.machines[name], each.machines[name].spec, "k3s") for each in (run, written)]
        assert files[0] == files[1]


def test_ordinary_settings_are_not_hidden():
    config = {"secrets-encryption-provider": "secretbox", "kube-apiserver-arg": ["token-auth-file=/etc/tokens"], "v": 2}
    assert hide("k3s_config", config) == (config, {})
    assert hide("k3s_environment", {"NO_PROXY": "10.0.0.0/8"})[1] == {}


def test_a_new_node_gets_no_guess_where_the_adopted_ones_differ(tmp_path):
    run = run_of(tmp_path, servers=3, k3s_config={"vpn-auth": PLACEHOLDER})
    identity.keep(run, settings={name: {"k3s_config vpn-auth": name} for name in ("server-1", "server-2")})
    first, _, new = run.control_plane
    assert "vpn-auth: server-1" in wanted_files(run, first, first.spec, "k3s")[layout.CONFIG]
    with pytest.raises(KilnError, match="the adopted nodes differ"):
        wanted_files(run, new, new.spec, "k3s")


@pytest.mark.parametrize("agent_token", ["hunter2", "lesser"])
def test_the_tokens_and_node_passwords_are_kept(tmp_path, agent_token):
    run, errors = admitted(tmp_path, installed("server-1", agent_token=agent_token), installed("agent-1"))
    server, agent = (yaml.safe_load(join_file(run, machine.spec, "https://a", None)) for machine in run.members)
    assert (errors, run.record.founded, identity.node_password(run, "agent-1")) == ("", True, "of-agent-1")
    assert (server["token"], agent["token"]) == ("hunter2", agent_token)
    assert server.get("agent-token") == (None if agent_token == "hunter2" else agent_token)


@pytest.mark.parametrize(
    ("agent", "inventory", "refusal"),
    [
        (installed("agent-1", ca="two"), {}, "agent-1: k3s: is of another cluster than server-1"),
        (replace(installed("server-2"), node_name="agent-1"), {}, "put it in control_plane"),
        (installed("agent-9"), {}, "agent-1: vm_hostname: its Node is agent-9"),
        (installed("agent-1"), {"k3s_token": "other"}, "k3s_token: the cluster has another token"),
        (installed("agent-1"), {"k3s_config": {"data-dir": "/srv"}}, "set data-dir"),
        (installed("agent-1"), {"k3s_config": {"cluster-cidr": "10.9.0.0/16"}}, "cannot change cluster-cidr"),
        (installed("agent-1"), {"k3s_datastore": "sqlite"}, "cannot change the datastore: etcd -> sqlite"),
    ],
)
def test_what_does_not_fit_the_inventory_is_refused(tmp_path, agent, inventory, refusal):
    assert refusal in admitted(tmp_path, installed("server-1"), agent, **inventory)[1]


def test_the_secrets_of_one_cluster_do_not_take_another_with_the_same_token(tmp_path):
    run, problems = admitted(tmp_path, installed("server-1"))[0], Problems()
    assert not admit(run, run.control_plane, {"server-1": installed("server-1", ca="two")}, problems)
    assert "are another cluster's" in problems.errors[0]


def test_kilns_vip_is_refused_beside_the_users_own(tmp_path):
    server = installed("server-1")
    server = replace(server, existing=server.existing | {f"{server.paths.manifests}/kube-vip.yaml"})
    assert admitted(tmp_path, server)[1] == ""
    assert "give the address as cluster_endpoint" in admitted(tmp_path, server, cluster_vip="10.0.0.5")[1]


def test_the_description_tells_shared_from_own_and_names_the_endpoint(tmp_path):
    run, sans = run_of(tmp_path, servers=2), ["api.test", "10.0.0.5"]
    found = {
        "server-1": installed("server-1", tls_san=[*sans, "10.0.0.11"], disable=["traefik"], token="hunter2", v=2),
        "server-2": installed("server-2", tls_san=sans, disable=["traefik"], resolv_conf="/etc/mine"),
        "agent-1": installed("agent-1", server="https://10.0.0.5:6443", node_label=["example.test/disk=ssd"]),
    }
    reserved = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    taints = [{"key": "gpu", "value": "a", "effect": "NoExecute"}, reserved | {"key": "node.kubernetes.io/not-ready"}]
    nodes = {
        "server-1": node("10.0.0.11", taints=[reserved]),
        "server-2": node("10.0.0.12", taints=[reserved]),
        "agent-1": node("10.7.0.13", {"pool": "web", "kubernetes.io/os": "linux"}, taints),
    }
    description = describe(run.machines, found, nodes)
    assert description.cluster == {
        "k3s_version": VERSION,
        "cluster_endpoint": "https://10.0.0.5:6443",
        "cluster_api_names": ["api.test"],
        "cluster_schedule_on_control_plane": False,
    }
    shared = {"vm_hostname": "server-1", "k3s_config": {"disable": ["traefik"]}}
    assert description.nodes["server-1"] == shared | {"k3s_config__node": {"v": 2}}
    assert description.nodes["agent-1"] == {
        "vm_hostname": "agent-1",
        "k3s_config__node": {"node-ip": ["10.7.0.13"]},
        "node_labels": {"example.test/disk": "ssd", "pool": "web"},
        "node_taints": ["gpu=a:NoExecute"],
    }
    assert [line.partition(";")[0] for line in description.unexpressed] == ["server-2: k3s uses /etc/mine"]


def restarts_after_takeover(folder, found, address="10.0.0.11", **inventory):
    run = admitted(folder, found, **inventory)[0]
    steps, server = K3sSteps(run), run.machines["server-1"]
    steps.fleet.seen["server-1"] = seen = Seen(found.paths, found.binary, state="active", existing=found.existing)
    takeover = plan_takeover(steps.installer, server, found, node(address))
    steps.fleet.seen["server-1"] = seen = takeover.applied_to(seen)
    files, held = steps.installer.files(server, server.spec)
    return takeover, [*seen.restart_reasons(files), *filter(None, [held.change and held.change.field])]


def test_the_node_gets_its_own_settings_and_only_a_real_difference_asks_for_a_restart(tmp_path):
    found = installed("server-1", disable=["traefik", "servicelb"], cluster_init=True, tls_san=["10.0.0.11"])
    assert restarts_after_takeover(tmp_path, found, k3s_config={"disable": "traefik,servicelb"})[1] == []
    takeover, restarts = restarts_after_takeover(tmp_path, found, k3s_config={"disable": ["traefik"]})
    assert restarts == ["config.yaml changed"]
    assert yaml.safe_load(takeover.write[layout.CONFIG])["disable"] == ["traefik", "servicelb"]
    assert "cluster-init" not in takeover.write[layout.CONFIG] + takeover.write[layout.JOIN]


def test_a_server_keeps_the_address_at_which_etcd_knows_it(tmp_path):
    takeover, pending = restarts_after_takeover(tmp_path, installed("server-1", tls_san="10.0.0.11"), "10.7.0.11")
    assert (yaml.safe_load(takeover.write[layout.CONFIG])["node-ip"], pending) == ("10.7.0.11", ["node-ip"])


def test_drop_ins_lose_the_command_and_keep_the_rest(tmp_path):
    folder = f"{layout.UNITS}/k3s.service"
    units = {
        folder: "[Unit]\nAfter=network-online.target\nRequires=data.mount\n[Service]\nExecStart=/bin/k3s server\n",
        f"{folder}.d/proxy.conf": "[Service]\nEnvironment=HTTP_PROXY=a\n",
        f"{folder}.d/mixed.conf": "[Service]\nExecStart=\nExecStart=/bin/k3s server --debug\nNice=5\n",
        f"{folder}.d/limits.conf": "[Service]\nMemoryMax=4G\n",
    }
    takeover, _ = restarts_after_takeover(tmp_path, installed("server-1", units=units))
    written = {Path(path).name: text for path, text in takeover.write.items() if path.endswith(".conf")}
    del written["kiln-founded.conf"]
    assert written == {"00-before-kiln.conf": "[Unit]\nRequires=data.mount\n", "mixed.conf": "[Service]\nNice=5\n"}
    assert f"{folder}.d/proxy.conf" in takeover.remove


def test_restore_refuses_a_placeholder_that_its_secrets_cannot_fill(tmp_path):
    steps = K3sSteps(run_of(tmp_path, k3s_environment={"MINE": PLACEHOLDER}))
    with pytest.raises(KilnError, match="server-1, agent-1: k3s_environment: MINE is"):
        steps.check_backup({})
