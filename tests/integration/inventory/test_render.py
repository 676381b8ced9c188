"""The playbook `render`, on a machine with no hypervisor and no route out."""

from ansible.parsing.vault import VaultLib, VaultSecret
from sandbox.namespace import Namespace

from tests.lab.project import Project

HOSTS = {
    "libvirt_hosts": {"hosts": {"far": {"ansible_host": "far.invalid"}}},
    "control_plane": {"hosts": {"server": {"vm_ip": "10.5.0.11/24", "vm_gateway": "10.5.0.1"}}},
}


def test_it_writes_the_configs_and_nothing_else(tmp_path):
    with Namespace() as namespace:
        project = Project(tmp_path, namespace, HOSTS, cluster_name="lab", vm_bridge="br0")
        project.vars["vm_user_data"] = {"runcmd": ["enrol {{ word }} here"]}
        encrypted = VaultLib().encrypt("swordfish", VaultSecret(b"open")).decode().replace("\n", "\n  ")
        project.write("inventory/host_vars/server.yml", f"word: !vault |\n  {encrypted}")
        vault = f"--vault-password-file={project.write('password', 'open')}"

        assert project.run("render", vault).changed == 1
        assert "enrol (hidden) here" in (tmp_path / "rendered/lab/server/user-data").read_text()
        assert not list(tmp_path.rglob(".kiln"))
        assert project.run("render", vault).changed == 0

        project.vars["k3s_config"] = {"disable": ["traefik"]}
        assert "+- traefik" in project.run("render", vault, "--check", "--diff").output
        assert "traefik" not in (tmp_path / "rendered/lab/server/k3s-config.yaml").read_text()
