"""The CAs of Talos and Kubernetes, with the real talosctl and API server."""

import shutil

import pytest
from sandbox.commands import wait_for

from tests.integration.talos.lab import TalosLab
from tests.lab.project import PROGRAMS

SERVERS = ["cp-1", "cp-2", "cp-3"]


@pytest.mark.slow
def test_the_authorities_are_rotated_through_kills_and_an_earlier_backup_restores(hypervisor, tmp_path):
    def opened_by(folder):
        talosconfig = ("--talosconfig", folder / "talosconfig")
        kubeconfig = ("--kubeconfig", folder / "kubeconfig", "--insecure-skip-tls-verify")
        commands = [
            *(("talosctl", *talosconfig, "-e", address, "-n", address, "version") for address in addresses),
            *(("kubectl", *kubeconfig, f"--server=https://{each}:6443", "get", "--raw=/api") for each in addresses[:3]),
        ]
        return {hypervisor.attempt(PROGRAMS / name, *rest).returncode == 0 for name, *rest in commands}

    addresses = [f"192.168.160.{host}" for host in (11, 12, 13, 21)]
    with TalosLab("examples/libvirt-talos", tmp_path, hypervisor) as lab:
        lab.set("worker-2", vm_state="absent")
        lab.watch(hypervisor).run("site")
        lab.write_canary()
        colleague = shutil.copytree(lab.project.state, tmp_path / "colleague")
        assert opened_by(colleague) == {True}
        refused = lab.run("rotate", fails=True, cluster_rotate="tokens,ssh_key", confirm="talos").text
        assert "Talos has no procedure for changing its tokens" in refused and "no node has a login" in refused

        lab.set("worker-1", talos_patches__own={"machine": {"env": {"A": "b"}}})
        lab.run("site")
        for title in ("sign with the new CAs", "distrust the old CAs"):
            killed = lab.project.start("rotate", cluster_rotate="all", confirm="talos")

            def is_midway(killed=killed, title=title):
                return "\n  rotate cp-2 (" in killed.output.partition(f"\n  {title}\n")[2]

            wait_for(lambda: is_midway() or killed.process.poll() is not None, title, seconds=600)  # noqa: B023
            assert is_midway(), killed.kill().output
            killed.kill()
            assert "did not answer" not in lab.run("status").text
        lab.run("rotate", confirm="talos")
        assert opened_by(colleague) == {False} and opened_by(lab.project.state) == {True}
        assert lab.site.events("reboot") == [] and lab.config("worker-1")["machine"]["env"] == {"A": "b"}
        assert lab.run("site").changed == 0 and lab.ready() == {*SERVERS, "worker-1"}

        lab.kubectl("delete", "configmap", "canary")
        lab.set("worker-2")
        lab.run("restore", confirm="talos")
        assert lab.canary_lives() and "worker-2" in lab.ready() and opened_by(colleague) == {False}
