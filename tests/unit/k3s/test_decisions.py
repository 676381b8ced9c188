"""What Kiln makes of what the nodes say."""

import hashlib
from contextlib import nullcontext
from dataclasses import replace

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.changes import Kind
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s import layout
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.etcd_address import hold
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.fleet import Fleet
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.founding import choose_founder, found
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.installer import Installer
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.plan import plan_node
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.probe import Seen
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.shell import Shell
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.steps import K3sSteps
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Record, Records

from tests.standins.kubernetes.pki import Authority
from tests.unit.k3s.runs import SECRETS, run_of

PATHS = layout.Paths(is_server=True, data_dir="/var/lib/rancher/k3s")
VERSION = "v1.34.1+k3s1"
FILES = {layout.CONFIG: "debug: false\n", layout.JOIN: "server: https://a\n", PATHS.unit: "[Unit]\n"}
BLANK = Seen(PATHS)
WAL = frozenset({f"{PATHS.server}/db/etcd/member/wal"})


def serving(version=VERSION, **more_files):
    sums = [f"{hashlib.sha256(FILES[path].encode()).hexdigest()}  {path}\n" for path in (layout.CONFIG, PATHS.unit)]
    notes = {layout.STARTED_WITH: "".join(sums), layout.LAST_VERSION: f"k3s version {version} (0)\n"}
    return Seen(PATHS, installed=version, state="active", enabled=True, existing=WAL, files=FILES | notes | more_files)


def plan(seen, files=None, *, version=VERSION):
    joined = seen.has_joined(has_etcd=True)
    return plan_node(
        seen, joined=joined, version=version, files=FILES | (files or {}), images=(), digest=SECRETS.digest
    )


def test_a_serving_node_keeps_its_binary_whatever_the_version():
    assert plan(serving(), version="v1.35.0+k3s1") == plan(serving())
    assert plan(serving()).changes == plan(serving()).restart == []


def test_a_changed_config_needs_a_restart_until_it_has_had_one():
    changed = {layout.CONFIG: "debug: true\n"}
    first = plan(serving(), changed)
    assert [str(change) for change in first.changes] == ["config.yaml debug: false -> true (needs a restart)"]
    again = plan(serving(**changed), changed)
    assert (first.start, again.changes, again.restart) == (False, [], ["config.yaml changed"])
    assert plan(serving(**changed)).restart == []


def test_another_server_to_join_is_a_live_change():
    changed = plan(serving(), {layout.JOIN: "server: https://b\n"})
    assert ([change.kind for change in changed.changes], changed.restart, changed.start) == ([Kind.LIVE], [], False)


def test_a_server_that_waits_for_its_quorum_is_left_to_it_unless_its_config_changes():
    starting = replace(serving(), state="activating")
    assert not plan(starting).start
    assert plan(starting, {layout.CONFIG: "debug: true\n"}).start


def test_certificates_near_their_end_need_a_restart():
    certificate = Authority.create("ca").issue("admin", days=30).cert
    assert plan(serving(**{PATHS.certificate: certificate})).restart == ["its certificates expire soon"]


def test_registries_that_kiln_did_not_write_are_kept():
    assert plan(serving(**{layout.REGISTRIES: "mirrors: {}\n"})).remove == []


def test_a_server_whose_data_dir_was_edited_does_not_pass_for_a_wiped_one(tmp_path, monkeypatch):
    moved = replace(serving(), paths=replace(PATHS, data_dir="/srv/k3s"))
    monkeypatch.setattr(Shell, "probe", lambda _: moved)
    fleet = K3sSteps(run_of(tmp_path)).fleet
    assert (fleet.holders, fleet.seen) == ([], {})
    assert "data-dir cannot move from /var/lib/rancher/k3s to /srv/k3s" in fleet.errors["server-1"]


def test_a_new_node_may_not_take_the_name_of_a_vm_that_left_the_inventory(tmp_path):
    run, problems = run_of(tmp_path), Problems()
    run.machines["dropped"] = replace(run.machines["server-1"], name="dropped")
    run.machines["server-1"].exists = False
    DISTRIBUTION.prepare(run, problems)
    assert "server-1: vm_hostname: the VM of dropped is still server-1" in problems.errors[0]


@pytest.mark.parametrize(
    "line",
    [
        "etcd-s3-secret-key: hunter2",
        "datastore-endpoint: mysql://k3s:hunter2@tcp(db)/k3s",
        "kube-apiserver-arg: [oidc-client-secret=hunter2]",
        "etcd-s3-proxy: http://me:hunter2@proxy",
    ],
)
def test_a_diff_shows_no_secret(line):
    changes = plan(serving(), {layout.CONFIG: line, layout.REGISTRIES: line, layout.JOIN: "token: hunter2"}).changes
    assert line.partition(":")[0] in str(changes)
    assert "hunter2" not in str(changes)


@pytest.fixture
def servers(tmp_path):
    return run_of(tmp_path, servers=3).control_plane


def test_the_first_server_founds_once_all_have_answered(servers):
    seen = {server.name: BLANK for server in servers}
    assert choose_founder(servers, seen, {}).name == "server-1"
    del seen["server-3"]
    with pytest.raises(KilnError, match="server-3: no route"):
        choose_founder(servers, seen, {"server-3": "no route"})


def test_a_cluster_that_the_marks_do_not_tell_of_is_not_founded_again(servers):
    assert choose_founder(servers, {"server-1": BLANK, "server-2": BLANK, "server-3": serving()}, {}) is None


def test_blank_servers_found_only_if_no_mark_tells_of_a_cluster_and_no_hypervisor_is_silent(tmp_path, monkeypatch):
    def founders(record, **state):
        state["records"] = Records(record)
        installer = Installer(Fleet(replace(run_of(tmp_path, servers=3), check_mode=True, **state)))
        found(installer)
        return list(installer.changes)

    monkeypatch.setattr(Shell, "probe", lambda shell: BLANK)
    assert founders(record=Record()) == ["server-1"]
    assert founders(record=Record(1, founded=True)) == []
    with pytest.raises(KilnError, match="kvm-2: no route"):
        founders(record=Record(), unobserved={"kvm-2": "no route"})


def test_a_server_that_was_told_to_found_stays_the_founder(servers):
    seen = {"server-1": BLANK, "server-2": Seen(PATHS, files={layout.JOIN: "cluster-init: true"}), "server-3": BLANK}
    assert choose_founder(servers, seen, {}).name == "server-2"
    servers[1].selected = False
    with pytest.raises(KilnError, match="include a running server: server-2"):
        choose_founder(servers, seen, {})


def test_nodes_join_at_the_oldest_servers_version(tmp_path):
    fleet = K3sSteps(run_of(tmp_path, servers=2)).fleet
    fleet.seen |= {"server-1": serving("v1.34.10+k3s1"), "server-2": serving("v1.34.9+k3s2")}
    assert fleet.version == "v1.34.9+k3s2"


def test_servers_of_two_clusters_are_not_taken_for_one(tmp_path):
    fleet = K3sSteps(run_of(tmp_path, servers=2)).fleet
    fleet.seen |= {name: serving(**dict.fromkeys(PATHS.authority, name)) for name in ("server-1", "server-2")}
    with pytest.raises(KilnError, match="do not share one CA"):
        fleet.connect()


def test_the_way_to_etcd_3_6_leads_through_3_5_26(tmp_path):
    steps = K3sSteps(run_of(tmp_path, k3s_version=VERSION))
    steps.fleet.seen["server-1"] = serving("v1.33.7+k3s1")
    with pytest.raises(KilnError, match=r"go to v1.33.7\+k3s3 first"):
        steps.prepare("upgrade", [])
    steps.fleet.seen["server-1"] = serving("v1.33.7+k3s3")
    steps.prepare("upgrade", [])


@pytest.mark.parametrize(
    ("has_key", "wanted", "refusal"),
    [(True, False, "unreadable without"), (False, True, "first run `k3s secrets-encrypt enable`"), (True, True, None)],
)
def test_encryption_follows_the_key_that_any_server_has(tmp_path, has_key, wanted, refusal):
    fleet = K3sSteps(run_of(tmp_path, servers=2, k3s_config={"secrets-encryption": wanted})).fleet
    keyed = replace(serving(), existing=WAL | {PATHS.encryption_key})
    fleet.seen |= {"server-1": serving(), "server-2": keyed if has_key else serving()}
    with pytest.raises(KilnError, match=refusal) if refusal else nullcontext():
        fleet.check_encryption()


def test_a_server_whose_lease_has_changed_is_not_started(tmp_path):
    installer = K3sSteps(run_of(tmp_path, hosts={"server-1": {"vm_ip": "dhcp"}})).installer
    server = replace(installer.run.machines["server-1"], address="10.0.0.77")
    installer.fleet.seen["server-1"] = serving(**{layout.ETCD_ADDRESS: "10.0.0.66\n"})
    with pytest.raises(KilnError, match=r"10.0.0.66 -> 10.0.0.77 \(needs a rebuild.*replace --limit server-1"):
        installer.converge(server, version=VERSION, server_url=None, server_ca="ca")


def test_a_server_without_a_note_is_held_only_while_it_shows_its_address_to_be_right(servers):
    moved = {"node-ip": "10.0.0.99"}
    held = hold(servers[0], serving(), moved, joined=True)
    assert (held.config, held.address, held.change.kind) == ({}, "10.0.0.11", Kind.REBUILD)
    down = hold(servers[0], replace(serving(), state="activating"), moved, joined=True)
    assert (down.config, down.address, down.change) == (moved, None, None)
