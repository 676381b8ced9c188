"""What `render` shows, hides and writes."""

import base64
import json

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.redaction import Redactor
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.render import render, secrets_among
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.render_folder import RenderFolder, refuse_within

from tests.standins.kubernetes.process import program
from tests.unit.core.support import KEY, resolved

CLUSTER = {"control_plane": {"cp": {"vm_ip": "192.168.150.11"}}, "workers": {"w": {}}}
SECRET = "hunter2"
ENCODED = base64.b64encode(SECRET.encode()).decode()


def rendered(folder, groups=CLUSTER, selection=None, **variables):
    inventory, problems = resolved(groups, variables)
    assert problems.errors == []
    folder.mkdir(exist_ok=True)
    run = Run(inventory, "status", frozenset(selection or inventory.nodes), bool(selection), False, folder)
    files = render(run, [], problems)
    assert problems.errors == []
    return files


def test_a_k3s_node_has_its_seed_and_its_configs_and_keeps_what_is_public(tmp_path):
    files = rendered(
        tmp_path,
        cluster_distribution="k3s",
        vm_ssh_keys=KEY,
        vm_user_data=[{"packages": ["htop"]}, "#!/bin/sh\necho one\n"],
        k3s_manifests={"app": {"apiVersion": "v1", "kind": "Namespace"}},
        node_taints="a:NoSchedule",
    )
    shared = {"user-data", "user-data.1", "network-config", "k3s-config.yaml", "labels-and-taints.yaml"}
    assert (set(files["w"]), set(files["cp"])) == (shared, shared | {"k3s-user-app.yaml"})
    config = yaml.safe_load(files["cp"]["user-data"])
    assert files["cp"]["user-data"].startswith("#cloud-config\n") and "htop" in config["packages"]
    assert config["users"][0]["ssh_authorized_keys"] == ["(hidden) lab [kiln]", f"{KEY} [kiln]"]
    assert config["users"][0]["sudo"] == "ALL=(ALL) NOPASSWD:ALL"
    assert set(config["ssh_keys"].values()) == {"(hidden)"}
    assert files["cp"]["user-data.1"] == "#!/bin/sh\necho one\n"
    assert "192.168.150.11/24" in files["cp"]["network-config"]
    assert yaml.safe_load(files["cp"]["k3s-config.yaml"])["node-ip"] == "192.168.150.11"


def test_ignitions_files_can_be_read(tmp_path):
    files = rendered(tmp_path, selection=["cp"], vm_first_boot="ignition", vm_password_hash=f"$6$salt${SECRET}")
    assert {vm: list(each) for vm, each in files.items()} == {"cp": ["ignition.json"]}
    config = json.loads(text := files["cp"]["ignition.json"])
    contents = {file["path"]: file["contents"] for file in config["storage"]["files"]}
    assert contents["/etc/hostname"] == {"lines": ["cp"]}
    assert contents["/etc/ssh/ssh_host_ed25519_key"] == {"source": "(hidden)"}
    assert "192.168.150.11/24" in text and SECRET not in text and config["passwd"]["users"][0]["name"] == "core"


def test_talos_configs_are_the_same_each_time_although_their_keys_are_not(tmp_path):
    given = {
        "cluster_distribution": "talos",
        "talos_binary": program("talosctl"),
        "talos_kernel_args": "noapic nolapic",
    }
    files = rendered(tmp_path / "one", **given)
    assert files == rendered(tmp_path / "two", **given)
    main = next(yaml.safe_load_all(files["cp"]["talos-config.yaml"]))
    assert main["machine"]["ca"] == {"crt": "(hidden)", "key": "(hidden)"}
    assert "/9cba8e32753f91a16c1837ab8abf356a" in main["machine"]["install"]["image"]
    assert "nolapic" in files["w"]["talos-schematic.yaml"]


@pytest.mark.parametrize(
    "document",
    [
        {"chpasswd": {"list": f"root:{SECRET}"}},
        {"configs": {"r.test": {"auth": {"username": "me", "password": SECRET}}}},
        {"datastore-endpoint": f"postgres://k3s:{SECRET}@db/k3s"},
        {"runcmd": [f"join --token {SECRET}", f"export DB_PASSWORD={SECRET}"]},
        {"write_files": [{"path": "/etc/a", "permissions": "0600", "content": SECRET}]},
        {"write_files": [{"path": "/etc/a", "encoding": "b64", "content": ENCODED}]},
        {"write_files": [{"path": "/etc/app/token", "content": SECRET}]},
        {"write_files": [{"path": "/etc/a", "content": SECRET.encode()}]},
        {"files": [{"path": "/var/a", "permissions": "0o400", "content": SECRET}]},
        {"files": [{"path": "/etc/a", "mode": 420, "contents": {"source": f"data:,password%3D{SECRET}"}}]},
        {"inlineManifests": [{"contents": f"kind: Secret\ndata:\n  a: {ENCODED}\n"}]},
        {"env": [{"name": "DB_PASSWORD", "value": SECRET}]},
        {"runcmd": ["echo from-the-vault"]},
    ],
)
def test_a_secret_is_hidden_and_its_neighbours_are_not(document):
    text = Redactor(["from-the-vault"]).file(yaml.safe_dump(document | {"taint": {"key": "gpu", "effect": "a"}}))
    assert [word for word in (SECRET, ENCODED, "from-the-vault") if word in text] == []
    assert "(hidden)" in text and "key: gpu" in text


def test_variables_are_secret_by_their_names_or_their_encryption():
    variables = {
        "vault_a": {"b": "one"},
        "db_password": "two",
        "inline": "three",
        "plain": "no",
        "ansible_password": "no",
    }
    assert set(secrets_among("web", variables, ["inline"])) == {"one", "two", "three"}


def test_only_its_own_stale_files_go(tmp_path):
    folder = RenderFolder(tmp_path / "out", "lab")
    first = {"a": {"one": "1\n", "two": "2\n"}, "b": {"one": "1\n"}, "c": {"one": "1\n"}, "d": {"one": "1\n"}}
    assert len(folder.converge(first, (), check_mode=True)) == 5 and not folder.path.exists()
    folder.converge(first, (), check_mode=False)
    assert folder.converge(first, (), check_mode=False) == []
    (folder.path / "b/notes").write_text("mine")
    (tmp_path / "outside").write_text("mine")
    with (folder.path / ".kiln-rendered-lab").open("a") as listing:
        listing.write("../outside\n")
    folder.converge({"a": {"one": "1\n"}}, ["d"], check_mode=False)
    left = sorted(str(path.relative_to(folder.path)) for path in folder.path.rglob("[!.]*"))
    assert left == ["a", "a/one", "b", "b/notes", "d", "d/one"] and (tmp_path / "outside").exists()
    with pytest.raises(KilnError, match="cluster_render_dir: Kiln did not make b/notes"):
        folder.converge({"b": {"notes": "ours"}}, (), check_mode=False)


def test_a_folder_that_ansible_would_parse_is_refused(tmp_path):
    refuse_within([tmp_path], tmp_path / ".out", "cluster_render_dir")
    refuse_within([tmp_path / "hosts.yml"], tmp_path / "out", "cluster_render_dir")
    with pytest.raises(KilnError, match="part of the inventory"):
        refuse_within([tmp_path], tmp_path / "out", "cluster_render_dir")


def test_a_bad_patch_is_named(tmp_path):
    given = {
        "cluster_distribution": "talos",
        "talos_binary": program("talosctl"),
        "talos_patches": {"machin": {"a": 1}},
    }
    inventory, problems = resolved(CLUSTER, given)[0], Problems()
    render(Run(inventory, "status", frozenset(["w"]), True, False, tmp_path), [], problems)
    assert problems.errors[0].startswith("w: talos_patches: Talos refuses it")
