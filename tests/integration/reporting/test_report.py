"""The report for a bug tracker: what it holds, what it must not, and that it is written whatever is broken."""

import re
import sys

import pytest
import yaml
from ansible.release import __version__ as ansible_version
from sandbox.namespace import Namespace

from tests.integration.k3s.cluster import on_libvirt
from tests.integration.packaging.test_install import install
from tests.integration.talos.test_proxmox import proxmox_lab
from tests.lab.images import blank_image
from tests.lab.project import REPOSITORY, Project, copy_repository
from tests.standins.k3s import binary
from tests.standins.proxmox import Proxmox

COMMAND = "ansible-playbook kiln.cluster.report -i "
HASH = "$6$plantedsalt$" + "Zq9/x.Y" * 12 + "Ab"
PLANTED = {
    "k3s_token": "open-sesame-seed",
    "vm_password_hash": HASH,
    "k3s_registries": {"configs": {"registry.example.org": {"auth": {"username": "bob", "password": "quay-wall"}}}},
    "k3s_environment": {"HTTPS_PROXY": "http://bob:proxy-music@127.0.0.1:1"},
    "k3s_config": {"etcd-s3-secret-key": "bucket-brigade"},
    "vm_user_data": {"write_files": [{"path": "/etc/note", "content": "the safe opens to the left"}]},
}
BARE = ["open-sesame-seed", HASH, "quay-wall", "proxy-music", "bucket-brigade", "the safe opens to the left"]
# A k3s that tells the journal all that it can read, and dies.
GOSSIP = f"""#!/bin/sh
[ "$1" = --version ] && exec echo 'k3s version {binary.VERSION} (0badc0de)'
find /etc/rancher -type f -exec cat {{}} + | grep -E 'token|password|secret|^[0-9a-f]+$' | sed 's/.*: //' | paste -s
echo "$HTTPS_PROXY $(cat /etc/note)"
sed -n 4,5p /etc/ssh/ssh_host_ed25519_key
echo this build is broken
exit 1
"""


def report(project, *arguments, **extra_vars):
    file = project.folder / "kiln-report.md"
    file.unlink(missing_ok=True)
    result = project.run("report", *arguments, **extra_vars)
    assert (result.changed, COMMAND in result.text, file.stat().st_mode & 0o777) == (0, False, 0o600)
    print(file.read_text())
    return file.read_text()


def section(text, heading):
    return text.partition(f"\n## {heading}")[2].partition("\n## ")[0]


def leaks(secrets, text):
    """The secrets of which the text holds any twelve characters in a row."""
    return [s for s in secrets if any(s[start : start + 12] in text for start in range(max(len(s) - 11, 1)))]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_no_secret_gets_from_the_logs_of_a_failed_run_into_the_report(tmp_path):
    with on_libvirt(tmp_path, "server-1", cluster_ready_timeout=3, **PLANTED) as cluster:
        cluster.vars["k3s_binary"].write_text(GOSSIP)
        failed = cluster.run(fails=True)
        assert f"{COMMAND}{cluster.inventory}" in failed.text

        node = cluster.guests["server-1"]
        derived = re.findall(r"[0-9a-f]{64}", node.run("find /etc/rancher -type f -exec cat {} +"))
        keys = node.run("cat /etc/ssh/ssh_host_ed25519_key"), (cluster.state / "id_ed25519").read_text()
        seed = yaml.safe_load((cluster.state / "secrets.yml").read_text())["seed"]
        secrets = [*BARE, *derived, seed, *(line for key in keys for line in key.splitlines()[1:-1])]
        journal = node.run("journalctl -u k3s -n 15 -o cat")
        assert len(derived) >= 2 and len(leaks(secrets, journal)) >= 9
        (console,) = cluster.namespace.path("/var/log/libvirt/qemu").glob("server-1-*.console")
        console.write_text(f"{' '.join(secrets)}\nKernel panic\n")

        state = contents(cluster.state)
        text = report(cluster)
        assert contents(cluster.state) == state
        assert leaks(secrets, text + (cluster.state / "failure.json").read_text()) == []
        assert (cluster.state / "failure.json").stat().st_mode & 0o777 == 0o600
        for heading, expected in (
            ("Versions", rf"Kiln +\d.*ansible-core +{ansible_version}\s+Python +{sys.version.split()[0]}"),
            ("Versions", r"libvirt [1-9][\d.]+, QEMU [1-9][\d.]+ without KVM.*Node server-1 +\w.*Linux"),
            ("The last failed run", rf"site, at .*{re.escape(binary.VERSION)}.*server-1: .*this build is broken"),
            ("Its plan", r"server-1: VM: absent -> "),
            ("The cluster now", r"server-1 +local +running"),
            ("The console of server-1", r"\(hidden\)\s+Kernel panic"),
            # systemd's own lines may come between.
            ("The log of server-1", r"\(hidden\)\s+((k3s\.service: |Failed to start )[^\n]*\s+)*this build is broken"),
        ):
            assert re.search(expected, section(text, heading), re.DOTALL), heading

        (cluster.state / "secrets.yml").unlink()
        text = report(cluster)
        assert "its secrets are not in" in section(text, "Errors while making this report")
        assert ("this build is broken" in text, leaks(secrets, text)) == (True, [])


@pytest.fixture
def pve(tmp_path):
    with Namespace() as namespace, Proxmox(tmp_path / "pve", nodes=("pve1", "pve2"), namespace=namespace) as pve:
        yield pve


@pytest.fixture
def project(pve, tmp_path):
    hypervisors = {node: pve.host_vars(node) for node in pve.nodes}
    hosts = {"proxmox_hosts": {"hosts": hypervisors}, "vms": {"hosts": {"a": {"vm_hypervisor": "pve1"}}}}
    variables = {"vm_image": {"url": blank_image(tmp_path / "os.qcow2")}, "vm_boot_timeout": 0}
    return Project(tmp_path, pve.namespace, hosts, cluster_name="lab", cluster_distribution="none", **variables)


@pytest.mark.slow
def test_a_failure_outlives_its_run_a_silent_hypervisor_and_a_broken_inventory_but_not_destroy(pve, project):
    pve.faults.fail_task("qmstart", f"no room, said {pve.token.secret}")
    project.run(fails=True)

    pve.requests.clear()
    pve.nodes["pve2"].online = False
    text = report(project, "--limit", "a")
    assert re.search(r"pve1 \(proxmox\) +Proxmox VE 9.1.1\n.*pve2 \(proxmox\) +no answer", text)
    assert "no room, said (hidden)" in section(text, "The last failed run")
    assert "a: power: stopped -> running" in section(text, "The plan now")
    assert (leaks([pve.token.secret], text), pve.writes()) == ([], [])
    pve.nodes["pve2"].online = True

    text = report(project, vm_memory="plenty", proxmox_api_token="{{ undefined }}", vm_state="https://a:hunter2@b")
    assert "a: vm_memory: " in section(text, "Errors while making this report")
    assert ("no room" in text, "hunter2" in text, leaks([pve.token.secret], text)) == (True, False, [])

    project.hosts["proxmox_hosts"]["hosts"]["pve1"]["ansible_host"] = "{{ undefined }}"
    assert "## Versions" in report(project)
    del project.hosts["proxmox_hosts"]["hosts"]["pve1"]["ansible_host"]

    project.run("destroy", confirm="lab")
    assert list(project.inventory.glob(".kiln/*")) == []


def test_check_mode_leaves_no_note_and_an_unreadable_inventory_still_gives_a_report(project):
    assert COMMAND in project.run("site", "--check", fails=True, vm_storage="gone").text
    project.hosts = None
    project.write("inventory/hosts.yml", "all: [")
    assert "# Kiln report" in project.run("report", "--check").text
    assert [*project.folder.glob("**/.kiln"), *project.folder.glob("*.md")] == []
    assert "could not read the inventory" in report(project)


@pytest.mark.slow
def test_from_an_installed_collection(project, tmp_path):
    project.env["ANSIBLE_CONFIG"] = str(tmp_path / "none.cfg")
    install(project, copy_repository(tmp_path / "clone"))
    version = yaml.safe_load((REPOSITORY / "galaxy.yml").read_text())["version"]
    assert re.search(rf"Kiln +{version}\n.*Proxmox VE", report(project), re.DOTALL)


@pytest.mark.slow
def test_a_talos_cluster_tells_its_versions_and_logs_and_none_of_its_bundle(tmp_path):
    nodes, bridges = ("pve-1", "pve-2", "pve-3"), {"vmbr0": ["10.0.10.1/24"], "vmbr1": []}
    with proxmox_lab("examples/proxmox-talos-iso", tmp_path, nodes, bridges) as (lab, _):
        lab.site.disks["cp-1"] = {"/dev/sda": 32 << 30}
        lab.run("site", "--limit", "cp-1")
        (lab.guests["cp-1"].disk / "kubelet.log").write_text(f"{' '.join(lab.secrets())}\nkubelet is unwell\n")
        lab.run("report", "--limit", "cp-1")
        text = (tmp_path / "kiln-report.md").read_text()
        assert re.search(r"talos_version recorded +v1\.", text)
        assert "kubelet is unwell" in section(text, "The log of cp-1")
        assert ("Errors while" in text, leaks(lab.secrets(), text)) == (False, [])
