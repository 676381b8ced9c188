"""What the quickstart chooses before it builds anything."""

from argparse import Namespace
from types import SimpleNamespace

import pytest
import quickstart

OPTIONS = Namespace(sandbox=False, offline=False, destroy=False, k3s_binary=None)


@pytest.fixture
def why_sandbox(tmp_path, monkeypatch, server):
    server.files["/os.qcow2"] = b"image"
    (tmp_path / "inventory/group_vars").mkdir(parents=True)
    variables = f"cluster_name: lab\nvm_image: {{url: '{server.url}/os.qcow2'}}\nvm_password_hash: !vault text\n"
    (tmp_path / "inventory/group_vars/all.yml").write_text(variables)
    monkeypatch.setattr(quickstart, "REPOSITORY", tmp_path)
    monkeypatch.setattr(quickstart, "SYSTEMD", tmp_path)
    sandbox = SimpleNamespace(hypervisor=SimpleNamespace(folder=tmp_path / "no sandbox"))
    return lambda: quickstart.why_sandbox(OPTIONS, sandbox)


def test_a_mirror_that_fails_now_and_then_is_no_reason_for_a_sandbox(why_sandbox, server):
    server.faults = [{"status": 503}, {"status": 502}]
    assert why_sandbox() is None
    assert len(server.requests) == 3


def test_a_mirror_that_stays_down_is_named_unless_the_cluster_is_here_already(why_sandbox, server, tmp_path):
    server.faults = [{"status": 503}] * 100
    assert f"{server.url}/os.qcow2 (4 attempts): the server answered 503" in why_sandbox()
    (tmp_path / "inventory/.kiln/lab").mkdir(parents=True)
    assert why_sandbox() is None


@pytest.mark.parametrize("sudo", ["sudo", "sudo.ws"])
def test_ansible_gets_the_original_sudo_where_it_has_another_name(tmp_path, monkeypatch, capfd, sudo):
    for name, script in {sudo: "exit 1", "ansible-playbook": 'echo "ran ${ANSIBLE_BECOME_EXE-sudo} $*"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "env").symlink_to("/usr/bin/env")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("ANSIBLE_BECOME_EXE", raising=False)
    monkeypatch.setattr(quickstart, "PROGRAMS", tmp_path)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    assert quickstart.on_this_machine(OPTIONS) == 0
    assert f"ran {sudo} site.yml --ask-become-pass" in capfd.readouterr().out
