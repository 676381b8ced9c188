"""Talos from its ISO, behind the NAT of a libvirt host that the controller reaches only over SSH."""

import re

import pytest
from sandbox.commands import wait_for

from tests.integration.talos.lab import TalosLab
from tests.lab.charts import write_cni
from tests.lab.lan import USER, Lan

pytestmark = pytest.mark.slow

PROXY = "socks5://127.0.0.1:1080"


def test_nodes_behind_a_remote_nat_are_installed_and_reached_as_the_summary_says(tmp_path):
    with Lan() as lan, TalosLab("examples/libvirt-talos", tmp_path, lan.controller) as lab:
        remote = lan.add_hypervisor(2)
        lab.watch(remote)
        hosts = {
            "libvirt_hosts": {"hosts": {"remote": {"ansible_host": "192.168.10.2", "ansible_user": USER}}},
            "control_plane": {"hosts": {"cp-1": {"vm_ip": "192.168.160.11"}}},
            "workers": {"hosts": {"worker-1": {"vm_ip": "192.168.160.21"}}},
        }
        lab.project.write("inventory/hosts.yml", hosts)
        lab.project.vars |= {"talos_patches__cni": {"cluster": {"network": {"cni": {"name": "none"}}}}}
        lab.project.vars |= {"vm_image": "talos-iso"}
        lab.factory.mirror(remote)
        result = lab.run("site")
        assert lab.site.events("install", "bootstrap") == [
            ("cp-1", "install"),
            ("cp-1", "bootstrap"),
            ("worker-1", "install"),
        ]
        assert lab.run("site").changed == 0

        # The same machine under another name, as the nodes' own bastion.
        bastion = {"ansible_ssh_common_args": f"-J {USER}@192.168.10.2:22"}
        for name in ("cp-1", "worker-1"):
            lab.set(name, **bastion)
        through = lab.run("site", "-vvvv")
        assert through.changed == 1, "only the state folder's inventory changes"
        assert re.search(rf"EXEC ssh -N .* -D\d+ '?ssh://{USER}@\[?192.168.10.2\]?:22", through.output)

        lab.run("replace", "--limit", "worker-1")
        assert lab.site.events("shutdown", "install")[2:] == [("worker-1", "shutdown"), ("worker-1", "install")]

        assert f"HTTPS_PROXY={PROXY} talosctl" in result.text
        lan.controller.popen("ssh", "-ND1080", f"{USER}@192.168.10.2")
        wait_for(lambda: ":1080" in lan.controller.run("ss", "-ltn"), "the proxy")
        proxied = {"env": lab.project.environment | {"HTTPS_PROXY": PROXY}}
        assert lab.kubectl("get", "nodes", "--no-headers", **proxied).count("NotReady") == 2
        assert "cp-1" in lab.talosctl("etcd", "members", **proxied)

        cni = {"chart": write_cni(tmp_path / "cni"), "values": {"pods": "${kiln.pod_subnet}"}}
        lab.project.vars["cluster_charts"] = {"cni": cni | {"namespace": "kube-system"}}
        lab.run("site")
        assert lab.kubectl("get", "nodes", "--no-headers", **proxied).count(" Ready") == 2
        assert "10.244.0.0/16" in lab.kubectl("get", "configmap", "cni", "-nkube-system", "-oyaml", **proxied)
        assert lab.run("site").changed == 0
