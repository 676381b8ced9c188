"""First-boot documents, read by the real cloud-init and Ignition."""

import base64
import json
import shlex
import subprocess

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.plugin_utils.firstboot.seed import meta_data, render_seed
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.rebuilds import with_macs
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets

from tests.unit.core.support import KEY, mistake, node

SECRETS = Secrets.mint("lab")
NICS = {
    "libvirt_networks": {"lab": {"cidr": "192.168.150.0/24", "cidr6": "fd00:150::/64"}},
    "vm_ip": "192.168.150.5",
    "vm_ip6": "fd00:150::5",
    "vm_mac": "52:54:00:12:34:56",
    "vm_nics": {
        "tagged": {"bridge": "br0", "vlan": 20, "ip": "10.20.0.5/24", "mac": "52:54:00:00:ab:cd"},
        "public": {"bridge": "br1", "ip": "none", "ip6": "auto", "model": "e1000", "mtu": 1400},
    },
}
# Run by the system's Python, which has cloud-init: the config that it makes of user-data with several parts.
MERGE_PARTS = """
import json, sys
from cloudinit import helpers, user_data
from cloudinit.handlers import CONTENT_START, cloud_config, jinja_template
paths = helpers.Paths({"run_dir": sys.argv[1], "cloud_dir": sys.argv[1]})
handler = cloud_config.CloudConfigPartHandler(paths)
types = []
for part in user_data.UserDataProcessor(paths).process(sys.stdin.read()).walk():
    if not part.is_multipart():
        types.append(kind := part.get_content_type())
        if kind in ("text/cloud-config", "text/jinja2"):
            payload = part.get_payload(decode=True).decode().removeprefix("## template: jinja\\n")
            handler.handle_part(None, "text/cloud-config", "part", payload, None, dict(part))
print(json.dumps({"types": types, "config": handler.cloud_buf}))
"""


def seed(**variables):
    spec = with_macs(node(**variables), None, SECRETS)
    return render_seed(spec, SECRETS, meta_data(spec, SECRETS, 0))


def tool(*command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_user_data_passes_cloud_inits_schema(tmp_path):
    files = seed(vm_ssh_keys=KEY, vm_password_hash="$6$salt$hash", vm_hostname="web.example.org")
    (tmp_path / "user-data").write_text(files["user-data"])
    assert "Valid" in tool("cloud-init", "schema", "--config-file", tmp_path / "user-data")
    config = yaml.safe_load(files["user-data"])
    assert (config["hostname"], config["fqdn"]) == ("web", "web.example.org")
    assert config["users"][0]["hashed_passwd"] == "$6$salt$hash"


def test_lists_append_and_kilns_keys_survive():
    config = yaml.safe_load(
        seed(
            vm_user_data={
                "hostname": "other",
                "runcmd": ["one"],
                "ssh_keys": {"ed25519_private": "theirs"},
                "ssh_pwauth": True,
            },
            vm_user_data__servers="runcmd: ['echo {{ two }} ${x}']\nusers: [{name: kiln, groups: adm}, {name: ann}]",
        )["user-data"]
    )
    assert config["runcmd"] == ["one", "echo {{ two }} ${x}"]
    assert (config["hostname"], config["ssh_pwauth"]) == ("web", True)
    assert config["ssh_keys"]["ed25519_private"] == SECRETS.host_key("web").private
    kiln, ann = config["users"]
    assert kiln["groups"] == "adm" and SECRETS.client_key.public in kiln["ssh_authorized_keys"][0]
    assert ann == {"name": "ann"}


def test_scripts_and_cloud_inits_own_templates_reach_it_as_parts(tmp_path):
    template = "## template: jinja\n#cloud-config\nhostname: other\nruncmd: [two]\nusers: [{name: ann}]"
    layers = [{"runcmd": ["one"]}, "#!/bin/sh\necho é\n", template]
    user_data = seed(vm_user_data=layers)["user-data"]
    read = json.loads(tool("/usr/bin/python3", "-c", MERGE_PARTS, tmp_path, stdin=user_data))
    assert read["types"] == ["text/cloud-config", "text/x-shellscript", "text/jinja2"]
    assert (read["config"]["hostname"], read["config"]["runcmd"]) == ("web", ["one", "two"])
    assert [user["name"] for user in read["config"]["users"]] == ["kiln", "ann"]
    assert user_data == seed(vm_user_data=layers)["user-data"]


def test_cloud_init_renders_the_network_config(tmp_path):
    (tmp_path / "config").write_text(seed(**NICS)["network-config"])
    convert = ("cloud-init", "devel", "net-convert", "-p", tmp_path / "config", "-k", "yaml", "-d", tmp_path)
    tool(*convert, "-D", "rhel", "-O", "sysconfig", "-m", "eth0,52:54:00:12:34:56")
    rendered = "".join(file.read_text() for file in tmp_path.glob("etc/sysconfig/network-scripts/*"))
    for line in (
        "HWADDR=52:54:00:12:34:56",
        "IPADDR=192.168.150.5",
        "GATEWAY=192.168.150.1",
        "IPV6ADDR=fd00:150::5/64",
        "fd00:150::1",
        "DNS1=192.168.150.1",
        "DOMAIN=lab.internal",
        "PHYSDEV=trunk-abcd",
        "IPADDR=10.20.0.5",
        "MTU=1400",
    ):
        assert line in rendered


@pytest.mark.parametrize("image", ["ubuntu-26.04", "https://mirror.invalid/resolute-server-cloudimg-amd64.img"])
def test_on_ubuntu_a_vlans_link_keeps_its_name(image):
    config = yaml.safe_load(seed(vm_image=image, **NICS)["network-config"])
    (vlan,) = config["vlans"].values()
    assert config["ethernets"][vlan["link"]]["match"] == {"macaddress": "52:54:00:00:ab:cd"}
    assert "set-name" not in config["ethernets"][vlan["link"]]


@pytest.mark.parametrize(
    "theirs", [None, {"shouldExist": ["flatcar.autologin=ttyS0"]}, {"shouldNotExist": ["flatcar.autologin"]}]
)
def test_flatcar_opens_no_shell_on_its_consoles_unless_asked(theirs):
    text = seed(vm_image="flatcar-stable", vm_ignition={"kernelArguments": theirs or {}})["ignition"]
    assert tool("ignition-validate", "-", stdin=text) == ""
    assert json.loads(text)["kernelArguments"] == (theirs or {"shouldNotExist": ["flatcar.autologin"]})


def test_flatcar_leaves_its_reboots_to_the_user_and_update_conf_too():
    files = {file["path"]: file for file in json.loads(seed(vm_image="flatcar-stable")["ignition"])["storage"]["files"]}
    source = files["/etc/systemd/system/locksmithd.service.d/00-kiln.conf"]["contents"]["source"]
    assert base64.b64decode(source.partition(",")[2]) == b"[Service]\nEnvironment=REBOOT_STRATEGY=off\n"
    assert "/etc/flatcar/update.conf" not in files


def test_ignition_is_valid_with_the_users_own_merged_in():
    theirs = {
        "ignition": {"version": "3.2.0"},
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [KEY], "groups": ["docker"]}]},
        "storage": {
            "files": [{"path": path, "contents": {"source": "data:,mine"}} for path in ("/etc/hostname", "/etc/motd")]
        },
    }
    text = seed(vm_image="flatcar-stable", vm_ignition=theirs, **NICS)["ignition"]
    assert tool("ignition-validate", "-", stdin=text) == ""
    config = json.loads(text)
    files = {file["path"]: file["contents"]["source"] for file in config["storage"]["files"]}
    assert (files["/etc/hostname"], files["/etc/motd"]) == ("data:;base64,d2ViCg==", "data:,mine")
    (core,) = config["passwd"]["users"]
    assert core["groups"] == ["docker"] and len(core["sshAuthorizedKeys"]) == 2


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"variant": "flatcar", "version": "1.0.0"}, "install the butane program"),
        ({"ignition": {"version": "2.3.0"}}, "not an Ignition config of version 3"),
        ({"runcmd": []}, "Ignition has no section runcmd"),
    ],
)
def test_what_ignition_cannot_take_is_refused(monkeypatch, config, advice):
    monkeypatch.setenv("PATH", "")
    assert advice in mistake(vm_first_boot="ignition", vm_ignition=config)


@pytest.mark.parametrize(
    ("report", "shown"),
    [
        (
            "warning[$.stroage]:\n  --> <stdin>:3:1\n   |\n 2 | token: SECRET\n 3 | stroage: {}\n"
            "   | ^^^^^^^^ unused key stroage\n 4 | \n   |\nConfig produced warnings and --strict was specified",
            "warning[$.stroage]: line 3: unused key stroage Config produced warnings and --strict was specified",
        ),
        (
            "Error translating config: yaml: unmarshal errors:\n  line 6: cannot unmarshal !!str `SECRET` into int",
            "Error translating config: yaml: unmarshal errors: line 6: cannot unmarshal !!str (hidden) into int",
        ),
    ],
    ids=["excerpt", "value"],
)
def test_butanes_complaints_do_not_repeat_the_config(tmp_path, monkeypatch, report, shown):
    """Debian does not package butane, so a script plays back what version 0.29 prints."""
    (tmp_path / "butane").write_text(f"#!/bin/sh\nprintf %s {shlex.quote(report)} >&2\nexit 1\n")
    (tmp_path / "butane").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    error = mistake(vm_first_boot="ignition", vm_ignition={"variant": "flatcar", "version": "1.0.0"})
    assert error == f"web: vm_ignition: butane refuses vm_ignition: {shown}"
