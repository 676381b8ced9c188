"""From the inventory to a node's files."""

import json
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s import config, identity, layout
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.etcd_address import hold
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.files import (
    join_file,
    joining_files,
    wanted_files,
)
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.keys import KEYS
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems

from tests.standins.k3s.binary import contracts
from tests.unit.k3s.runs import inventory_of, run_of

DUAL_STACK = {"cluster-cidr": "fd42::/56,10.42.0.0/16", "service-cidr": ["fd43::/112", "10.43.0.0/16"]}


def files_of(run, name):
    return wanted_files(run, run.machines[name], run.machines[name].spec, "/usr/local/bin/k3s")


def config_of(run, name):
    return yaml.safe_load(files_of(run, name)[layout.CONFIG])


@pytest.mark.skipif(contracts() is None, reason="KILN_CONTRACTS is not set, so k3s's list of flags is not at hand")
def test_agents_lose_exactly_the_keys_that_they_do_not_know():
    flags = json.loads((contracts() / "k3s-flags.json").read_text())
    dropped = {key for key in {*flags["server"], *flags["agent"]} if config.is_server_only(key)}
    assert dropped == flags["server"].keys() - flags["agent"].keys()


def test_the_certificate_names_every_address_of_the_api(tmp_path):
    names = {"cluster_vip": "10.0.0.5", "cluster_endpoint": "https://API.example.test:443", "cluster_api_names": "k8s"}
    run = run_of(tmp_path, k3s_config={"tls-san": "mine"}, **names)
    assert config_of(run, "server-1")["tls-san"] == ["mine", "10.0.0.11", "10.0.0.5", "api.example.test", "k8s"]
    assert config_of(run, "agent-1") == {"node-ip": "10.0.0.12", "node-name": "agent-1"}


def test_more_nodes_labels_and_taints_leave_what_k3s_reads_at_start_alone(tmp_path):
    grown = run_of(tmp_path, servers=3, agents=4, node_labels={"a": "b"}, node_taints=["c:NoSchedule"])
    assert files_of(grown, "server-1") == files_of(run_of(tmp_path), "server-1")


def test_node_addresses_follow_the_order_of_the_clusters_families(tmp_path):
    hosts = {"server-1": {"vm_ip6": "fd00::11/64", "k3s_config": DUAL_STACK}, "agent-1": {"vm_ip6": "fd00::12/64"}}
    assert config_of(run_of(tmp_path, hosts=hosts), "agent-1")["node-ip"] == "fd00::12,10.0.0.12"


def test_only_a_server_without_peers_may_found(tmp_path):
    run = run_of(tmp_path, cluster_schedule_on_control_plane=False)
    server = run.machines["server-1"].spec
    assert yaml.safe_load(join_file(run, server, None, None))["cluster-init"] is True
    joining = yaml.safe_load(join_file(run, server, "https://10.0.0.12:6443", None))
    assert "cluster-init" not in joining
    assert joining["node-taint+"] == ["node-role.kubernetes.io/control-plane:NoSchedule"]


def test_a_founded_sole_server_cannot_found_again(tmp_path):
    run, paths = run_of(tmp_path), layout.Paths(is_server=True, data_dir="/srv/100% k3s")
    files = joining_files(run, paths, run.machines["server-1"].spec, None, "BEGIN CERTIFICATE")
    join = yaml.safe_load(files[layout.JOIN])
    assert "cluster-init" not in join and join["agent-token"].startswith("K10")
    assert 'test -d "/srv/100%% k3s/server/db/etcd/member/wal"' in files[layout.FOUNDED]


def manifest_files(folder, *names):
    run = run_of(folder, k3s_manifests={name: {"apiVersion": "v1", "kind": name} for name in names})
    return [path.rpartition("/kiln-user-")[2] for path in files_of(run, "server-1") if "kiln-user-" in path]


def test_manifests_keep_their_released_names_unless_they_would_share_an_addon(tmp_path):
    assert manifest_files(tmp_path, "My_App", "a.one") == ["my-app.yaml", "a.one.yaml"]
    alike = manifest_files(tmp_path, "a", "a.one", "a.two", "b-c", "b_c", "B-c", "d_")
    assert len({name.partition(".")[0] for name in alike}) == 7
    assert alike[-2:] == ["a.yaml", "b-c.yaml"] and "d-.yaml" not in alike


def test_kube_vip_fails_over_quickly_and_opens_no_port(tmp_path):
    files = files_of(run_of(tmp_path, cluster_vip="10.0.0.5"), "server-1")
    *_, daemon_set = yaml.safe_load_all(files["/var/lib/rancher/k3s/server/manifests/kiln-kube-vip.yaml"])
    (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
    env = {item["name"]: item.get("value") for item in container["env"]}
    assert [env[f"vip_{name}"] for name in ("leaseduration", "renewdeadline", "retryperiod")] == ["5", "3", "1"]
    assert "--prometheusHTTPServer=" in container["args"]


@pytest.mark.parametrize(("more", "warns"), [({}, True), ({"flannel-ipv6-masq": False}, False)])
def test_private_ipv6_pods_need_masquerading(tmp_path, more, warns):
    problems = Problems()
    (tmp_path / "pull.txt").touch()
    hosts = {"server-1": {"vm_ip6": "fd00::11/64"}}
    inventory_of(tmp_path, problems, agents=0, hosts=hosts, k3s_config=DUAL_STACK | more, k3s_images="pull.txt")
    assert (problems.errors, "flannel-ipv6-masq: true" in str(problems.warnings)) == ([], warns)


def test_the_environment_stays_text(tmp_path):
    run = run_of(tmp_path, k3s_environment={"HTTPS_PROXY": 'http://a:"$b\\@proxy'})
    assert files_of(run, "agent-1")[layout.ENVIRONMENT].endswith('HTTPS_PROXY="http://a:\\"\\$b\\\\@proxy"\n')


def test_versions_and_tokens_as_people_write_them(tmp_path):
    run = run_of(tmp_path, k3s_version="1.34.1", k3s_token=f"K10{'a' * 64}::server:hunter2\n")
    assert run.cluster.settings["k3s_version"] == "v1.34.1+k3s1"
    assert identity.server_password(run) == "hunter2"


def test_the_record_holds_no_secret_and_a_default_written_out_is_no_change(tmp_path):
    external = {"datastore-endpoint": "postgres://k3s:hunter2@db/k3s"}
    facts = identity.founding_facts(run_of(tmp_path, k3s_token="hunter2", k3s_config=external))
    assert "hunter2" not in str(facts)
    same = run_of(tmp_path, k3s_token="hunter2", k3s_config={**external, "cluster-cidr": ["10.42.0.0/16"]})
    assert identity.refusals(same, facts) == []
    ((_, refusal),) = identity.refusals(run_of(tmp_path, k3s_token="hunter2"), facts)
    assert "the datastore: external -> etcd" in refusal


@pytest.mark.parametrize(
    ("inventory", "message"),
    [
        ({"k3s_config": {"token": "x"}}, "k3s_config: token cannot be set here; set k3s_token instead"),
        ({"k3s_config": {"cluster-init": True}}, "Kiln decides who founds"),
        ({"k3s_config": {"tls_san": "x"}}, "did you mean tls-san?"),
        ({"k3s_config": {"kubelet-arg": {"max-pods": 9}}}, "takes a single value or a list"),
        ({"k3s_config": {"cluster-cidr": "10.42"}}, "write cluster-cidr and service-cidr like"),
        ({"k3s_config": {"cluster-cidr": DUAL_STACK["cluster-cidr"]}}, "the same IP versions"),
        ({"k3s_config": DUAL_STACK}, "server-1, agent-1: vm_nics: the cluster has IPv6 pods"),
        ({"k3s_token": "abcdef.0123456789abcdef"}, "another kind of token"),
        ({"k3s_registries": {"mirror": {}}}, "did you mean mirrors?"),
        ({"k3s_manifests": {"app": {"name": "app"}}}, "k3s_manifests.app: is not a manifest"),
        ({"k3s_manifests": {"app": "day: 2024-13-45"}}, "k3s_manifests.app: is not valid YAML"),
        ({"k3s_images": [__file__]}, "k3s would ignore test_config.py"),
        (
            {"servers": 3, "hosts": {"server-3": {"k3s_config": {"disable": "traefik,servicelb"}}}},
            "server-3: k3s_config: servicelb in disable differs from server-1's",
        ),
    ],
)
def test_mistakes(tmp_path, inventory, message):
    problems = Problems()
    inventory_of(tmp_path, problems, **inventory)
    assert message in "\n".join(problems.errors)


@pytest.mark.skipif(contracts() is None, reason="KILN_CONTRACTS is not set, so k3s's list of flags is not at hand")
def test_kiln_knows_every_key():
    flags = json.loads((contracts() / "k3s-flags.json").read_text())
    assert {*flags["server"], *flags["agent"]} == KEYS


@pytest.mark.parametrize("given", [{"flannel-iface": "eth1"}, {"node-ip+": ["10.1.0.12"]}, {"node-ip": "10.1.0.12"}])
def test_the_users_choice_of_address_beats_kilns(tmp_path, given):
    assert config_of(run_of(tmp_path, k3s_config=given), "agent-1") == given | {"node-name": "agent-1"}


def test_a_server_that_has_joined_keeps_its_address_beside_flannel_iface(tmp_path):
    run = run_of(tmp_path, k3s_config={"flannel-iface": "eth1"})
    wanted = config_of(run, "server-1")
    stored = wanted | {"node-ip": "10.0.0.11"}
    seen = SimpleNamespace(settings=lambda _: stored, files={}, active=True, runs_as_stored=True)
    held = hold(run.machines["server-1"], seen, wanted, joined=True)
    assert (held.config, held.change) == (stored, None)


@pytest.mark.parametrize(
    ("inventory", "message"),
    [
        ({"k3s_config": {"kubelet-args": ["v=2"]}}, "did you mean kubelet-arg?"),
        ({"k3s_config": {"config": "/etc/mine.yaml"}}, "reads no further file"),
        ({"k3s_config": {"d": "/srv"}}, "write it as data-dir"),
        ({"k3s_config": {"private-registry": "/r"}, "k3s_registries": {"mirrors": {}}}, "ignore k3s_registries"),
        ({"k3s_config": {"kubelet-arg": ["--hostname-override=x"]}, "agents": 0}, "set vm_hostname instead"),
        ({"k3s_config": {"node-label": ["node-role.kubernetes.io/worker=true"]}}, "put it in node_labels"),
        ({"k3s_config": {"rootless": True}}, "rootless fails"),
        ({"k3s_config": {"disable": ["kube-proxy"]}}, "use disable-kube-proxy: true"),
        ({"k3s_config": {"disable": ["traefic", "mine"]}}, "did you mean traefik?"),
        ({"k3s_config": {"datastore-endpoint": "mysql://db", "etcd-s3": True}}, "remove etcd-s3"),
        ({"k3s_config": {"flannel-backend": "none", "flannel-ipv6-masq": True}}, "remove flannel-ipv6-masq"),
        ({"k3s_config": {"disable-apiserver-lb": True}, "agents": 0}, "only agents know"),
        ({"k3s_config": {"bind-address": "127.0.0.1"}}, "closes the API at 10.0.0.11"),
        ({"k3s_config": {"supervisor-port": 9345}}, "nodes join on port 6443"),
        ({"k3s_config": {"kube-apiserver-arg": "secure-port=443"}}, "use https-listen-port"),
        ({"k3s_config": {"write-kubeconfig-mode": 0o644}}, "as '0644'"),
        ({"hosts": {"agent-1": {"k3s_config": {"disable": "traefik"}}}}, "agent-1: k3s_config: only servers know"),
        ({"hosts": {"agent-1": {"k3s_manifests": {"a": {"kind": "A"}}}}}, "only servers apply a"),
        ({"k3s_environment": {"K3S_URL": "https://a"}}, "remove K3S_URL"),
        ({"k3s_environment": {"K3S_TOKEN": "a"}}, "use k3s_token"),
        ({"k3s_environment": {"INSTALL_K3S_EXEC": "a"}}, "install script"),
        ({"k3s_kube_vip_interface": "eth0"}, "does nothing without cluster_vip"),
    ],
)
def test_what_has_no_effect_or_undoes_kilns_part_is_a_warning(tmp_path, inventory, message):
    problems = Problems()
    inventory_of(tmp_path, problems, **inventory)
    (warning,) = problems.warnings
    assert (problems.errors, message in warning) == ([], True)


def test_a_sound_config_for_both_roles_draws_no_warning(tmp_path):
    problems = Problems()
    sound = {"disable": ["traefik"], "write-kubeconfig-mode": 644, "node-label+": ["a=b"], "bind-address": "::"}
    inventory_of(tmp_path, problems, k3s_config=sound, k3s_environment={"K3S_DEBUG": True})
    assert problems.errors + problems.warnings == []
