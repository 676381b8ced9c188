"""Ignition and Butane as people write them, judged by the real ignition-validate."""

import json
import subprocess

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.rebuilds import built_from, rebuild_changes

from tests.unit.core.support import KEY, mistake, node, warning

from .test_first_boot import SECRETS, seed, tool

FLATCAR = {"vm_image": "flatcar-stable"}


def valid(*layers, **variables):
    text = seed(**FLATCAR, vm_ignition=list(layers), **variables)["ignition"]
    assert tool("ignition-validate", "-", stdin=text) == ""
    return json.loads(text)


def files(*entries):
    return {"storage": {"files": list(entries)}}


def test_layers_that_repeat_each_other_stay_valid():
    def layer(text):
        return {
            "kernelArguments": {"shouldExist": ["quiet"]},
            "passwd": {"users": [{"name": "core", "groups": ["docker"], "sshAuthorizedKeys": [KEY]}]},
            "systemd": {"units": [{"name": "a.service", "dropins": [{"name": "a.conf", "contents": f"# {text}"}]}]},
            "storage": {
                "disks": [{"device": "/dev/vdb", "partitions": [{"label": "data"}, {"label": text}]}],
                "filesystems": [{"device": "/dev/vdb1", "format": "ext4"}],
                "links": None,
            },
        }

    config = valid(layer("one"), layer("two"))
    assert config["systemd"]["units"][0]["dropins"] == [{"name": "a.conf", "contents": "# two"}]
    assert [part["label"] for part in config["storage"]["disks"][0]["partitions"]] == ["data", "one", "two"]


def test_a_later_layer_appends_to_a_file():
    first, more = {"contents": {"source": "data:,a"}}, {"append": [{"source": "data:,b"}] * 2}
    config = valid(files({"path": "/etc/motd", **first}), files({"path": "/etc/motd", **more}))
    assert {"path": "/etc/motd", **first, **more} in config["storage"]["files"]


def test_a_link_does_not_clash_with_a_file_of_kilns():
    paths = ["/etc/hostname", "/etc/systemd/system/locksmithd.service.d/00-kiln.conf"]
    config = valid({"storage": {"links": [{"path": path, "target": "/dev/null"} for path in paths]}})
    assert [link["path"] for link in config["storage"]["links"]] == paths[1:]


@pytest.mark.parametrize(("written", "version"), [("3.0.0", "3.3.0"), (3.4, "3.4.0"), ("3.6.0-experimental",) * 2])
def test_the_version_is_one_that_ignition_knows(written, version):
    text = seed(**FLATCAR, vm_ignition={"ignition": {"version": written}})["ignition"]
    assert json.loads(text)["ignition"]["version"] == version


@pytest.mark.parametrize(("name", "group"), [("ops", "ops"), ("wheel", "wheel"), ("ann", None)])
def test_a_login_joins_the_group_of_its_name(name, group):
    (user,) = valid({"passwd": {"groups": [{"name": "ops"}]}}, vm_user=name)["passwd"]["users"]
    assert user.get("primaryGroup") == group


def test_the_users_own_network_files_are_not_hidden_for_the_sake_of_a_metric():
    def kilns(*layers):
        config = valid(*layers, vm_nics={"second": {"bridge": "br1"}})
        return [file["path"] for file in config["storage"]["files"] if "10-kiln" in file["path"]]

    assert len(kilns()) == 2
    assert kilns(files({"path": "/etc/systemd/network/20-bond.network", "mode": 0o644})) == []


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (files({"path": "/a", "mode": 420, "contents": {"local": "a"}}), "for Butane, add its `variant`"),
        ({"systemd": {"units": [{"name": "a.service", "enable": True}]}}, "did you mean enabled?"),
        (files({"path": "/a", "mode": 644}), "write 420"),
        (files({"path": "/etc/hostname"}), "set vm_hostname instead"),
        (files({"path": "/etc/systemd/network/20-own.network"}), "only one file counts"),
    ],
)
def test_what_has_no_effect_is_named(config, advice):
    assert advice in warning("vm_ignition", **FLATCAR, vm_ignition=config, vm_ip="192.168.150.5")


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (files({"path": "/a", "mode": "0644"}), "storage.files[0].mode in vm_ignition must be a whole number"),
        (files({"path": "/a", "contents": "text"}), "must be a map"),
        ({"passwd": {"users": ["ann"]}}, "must be a map"),
        (files({"mode": 420}), "has no path"),
        (files({"path": "etc/a"}), "start it with /"),
        ({"storage": {"files": [{"path": "/a"}], "directories": [{"path": "/a"}]}}, "keep one"),
        ({"kernelArguments": {"shouldExist": ["a"], "shouldNotExist": ["a"]}}, "keep one"),
    ],
)
def test_what_ignition_would_refuse_at_boot_is_refused_now(config, advice):
    text = json.dumps({"ignition": {"version": "3.3.0"}, **config})
    assert subprocess.run(["ignition-validate", "-"], input=text.encode(), capture_output=True, check=False).returncode
    assert advice in mistake(**FLATCAR, vm_ignition=config)


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"ignition": {"config": {"replace": {"source": "data:,{}"}}}}, "use ignition.config.merge"),
        ({"passwd": {"users": [{"name": "core", "shouldExist": False}]}}, "deletes core"),
        ({"passwd": {"users": [{"name": "core", "shell": "/sbin/nologin"}]}}, "refuses logins"),
        ({"systemd": {"units": [{"name": f"sshd.{kind}", "mask": True} for kind in ("socket", "service")]}}, "masks"),
    ],
)
def test_what_locks_kiln_out_is_refused(config, advice):
    assert advice in mistake(**FLATCAR, vm_ignition=config)


def test_an_image_that_wants_ignition_says_so():
    assert "set vm_first_boot: ignition" in warning("vm_first_boot", vm_image="https://a.invalid/fedora-coreos.qcow2")


@pytest.mark.parametrize("folder", ["butane", "."])
def test_butanes_local_files_are_found_and_count_as_input(tmp_path, monkeypatch, folder):
    """A script stands in for butane, and answers with the arguments that it got."""
    for name in ("bin", "butane", f"{folder}/tree"):
        (tmp_path / name).mkdir()
    (tmp_path / "bin/butane").write_text('#!/bin/sh\necho "{\\"kernelArguments\\": {\\"shouldExist\\": [\\"$*\\"]}}"')
    (tmp_path / "bin/butane").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "butane/node.bu").write_text("variant: flatcar\nversion: 1.1.0\nstorage: {trees: [{local: tree}]}")
    variables = {**FLATCAR, "folder": tmp_path, "vm_ignition": "butane/node.bu"}
    (tmp_path / folder / "tree/motd").write_text("one")

    config = json.loads(seed(**variables)["ignition"])
    assert config["kernelArguments"]["shouldExist"] == [f"--strict --files-dir {tmp_path / folder}"]
    before = built_from(node(**variables), SECRETS)
    (tmp_path / folder / "tree/motd").write_text("two")
    edited = node(**variables)
    assert [change.field for change in rebuild_changes(before, built_from(edited, SECRETS), edited)] == ["vm_ignition"]
    (tmp_path / folder / "tree").rename(tmp_path / "gone")
    assert "butane/tree, which does not exist" in mistake(**variables)
