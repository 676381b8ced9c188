"""One inventory in each of the forms that Ansible reads, through the real playbook."""

import json

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.firstboot.iso import read_iso

from tests.lab.project import PROGRAMS, Project
from tests.unit.core.support import KEY

HASH = "$6$salt$" + "h" * 20
USER_DATA = "#cloud-config\r\nruncmd: ['echo {{ inventory_hostname }} {{ greeting }} \\n']\r\n"
INI = """\
[libvirt_hosts]
local ansible_connection=local

[vms]
web.example.org vm_ip=192.168.150.5 vm_mac=52-54-00-AB-CD-EF

[all:vars]
cluster_name=Lab
cluster_distribution=None
vm_state = Stopped
vm_image={image}
vm_cpus="{{{{ 1 + 1 }}}}"
vm_memory=256 MB
vm_autostart=no
vm_firmware=UEFI
vm_dns=10.0.0.1, 10.0.0.2
vm_ssh_keys=my keys.pub
vm_user_data=user data.j2
vm_description=a "quoted" <b> & 'c'
greeting=é
libvirt_networks={{"lab": {{"cidr": "192.168.150.0/24"}}}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, hypervisor, idle_image):
    """A VM made from the INI form, in a folder whose name needs quoting."""
    project = Project(tmp_path_factory.mktemp("my lab") / "100% 'mine'", hypervisor)
    project.hosts = None
    project.write("inventory/hosts", INI.format(image=idle_image).replace("=None", "=NONE"))
    project.env["ANSIBLE_INVENTORY_IGNORE"] = ".pub,.j2,.pyc"
    project.write("inventory/my keys.pub", f"\ufeff{KEY}\r\n")
    project.write("inventory/user data.j2", USER_DATA)
    project.env["ANSIBLE_VAULT_PASSWORD_FILE"] = str(project.write("password", "open sesame"))
    encrypt = (PROGRAMS / "ansible-vault", "encrypt_string", "--name=vm_password_hash", HASH)
    project.write("inventory/group_vars/vms.yml", hypervisor.run(*encrypt, env=project.environment))
    project.first = project.run("site", "-vvv", "--diff")
    return project


def seed(hypervisor):
    (volume,) = hypervisor.path("/var/lib/libvirt/images/lab").glob("*.iso")
    return read_iso(volume.read_bytes())


def test_the_values_arrive_as_they_were_meant(project, hypervisor):
    assert hypervisor.virsh("desc", "web.example.org") == "a \"quoted\" <b> & 'c'"
    xml = hypervisor.virsh("dumpxml", "web.example.org")
    for part in (">262144</memory>", ">2</vcpu>", "firmware='efi'", "52:54:00:ab:cd:ef"):
        assert part in xml
    config = yaml.safe_load(seed(hypervisor)["user-data"])
    assert config["runcmd"] == ["echo web.example.org é \\n"]
    assert config["users"][0]["hashed_passwd"] == HASH
    assert config["users"][0]["ssh_authorized_keys"][1].startswith(KEY)


def test_no_secret_shows_at_vvv_with_diff(project, hypervisor):
    host_key = yaml.safe_load(seed(hypervisor)["user-data"])["ssh_keys"]["ed25519_private"].splitlines()[3]
    seed_value = yaml.safe_load((project.state / "secrets.yml").read_text())["seed"]
    assert "local: seeds" in project.first.output
    for secret in (HASH, host_key, seed_value, "PRIVATE KEY"):
        assert secret not in project.first.output


def test_ssh_reads_its_files_from_that_folder(project, hypervisor):
    settings = hypervisor.run("ssh", "-GF", project.state / "ssh_config", "web.example.org")
    assert f"userknownhostsfile {project.state / 'known_hosts'}\n" in settings


@pytest.mark.parametrize(("name", "dump"), [("hosts.yml", yaml.safe_dump), ("hosts.json", json.dumps)])
def test_yaml_and_json_describe_the_same_vm(project, idle_image, name, dump):
    variables = {
        "cluster_name": "lab",
        "cluster_distribution": "none",
        "vm_state": "stopped",
        "vm_image": {"url": str(idle_image)},
        "vm_cpus": 2,
        "vm_memory": 256,
        "vm_autostart": False,
        "vm_firmware": "uefi",
        "vm_dns": ["10.0.0.1", "10.0.0.2"],
        "vm_ssh_keys": [KEY],
        "vm_user_data": {"runcmd": ["echo web.example.org é \\n"]},
        "vm_description": "a \"quoted\" <b> & 'c'",
        "libvirt_networks": {"lab": {"cidr": "192.168.150.0/24"}},
    }
    web = {"vm_ip": "192.168.150.5/24", "vm_mac": "52:54:00:ab:cd:ef", "vm_network": "lab"}
    groups = {
        "libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}},
        "vms": {"hosts": {"web.example.org": web}},
    }
    for old in project.inventory.glob("hosts*"):
        old.unlink()
    project.write(f"inventory/{name}", dump({"all": {"vars": variables, "children": groups}}))
    result = project.run("site")
    assert result.changed == 0 and "needs a" not in result.output


def test_mistakes_that_only_ansible_can_make_are_explained(tmp_path, hypervisor):
    project = Project(tmp_path, hypervisor)
    project.hosts = None
    project.write(
        "inventory/hosts.yml",
        """
        libvirt_hosts: {hosts: {local: {ansible_connection: local}}}
        all: {vars: {cluster_name: other, vm_bridge: br0}}
        control_plane:
          hosts:
            a:
              vm_mac: 52:54:00:12:34:56
            b: {k3s_version: 1.30}
            c: {vm_user_data: "runcmd: [echo {{ ds.meta_data }}]"}
            d: {vm_user_data: !unsafe "runcmd: ['echo {{ ds.meta_data }}']"}
        """,
    )
    report = project.run("site", fails=True).text
    assert "stopped at 3 problems" in report
    assert "a: vm_mac: YAML read the unquoted MAC address as the number" in report
    assert "b: k3s_version: YAML read this as the number 1.3" in report
    assert "c: vm_user_data: cannot be evaluated" in report and "!unsafe" in report
    assert not (project.inventory / ".kiln").exists()
