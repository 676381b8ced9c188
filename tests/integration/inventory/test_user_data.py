"""User-data in each of its forms, judged by the real cloud-init."""

import gzip
import json
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from pathlib import Path

import pytest
import yaml

from tests.unit.core.support import KEY, mistake, resolved, warning

from .test_first_boot import SECRETS, seed, tool

TEMPLATE = "## template: jinja\n#cloud-config\n"


@pytest.fixture
def read(tmp_path):
    def read(user_data, vm_user="kiln", **variables):
        text = seed(vm_user_data=user_data, vm_user=vm_user, **variables)["user-data"]
        script = Path(__file__).with_name("read_user_data.py")
        made = json.loads(tool("/usr/bin/python3", "-I", script, tmp_path, stdin=text))
        login = made["users"][vm_user]
        assert any(SECRETS.client_key.public in key for key in login["ssh_authorized_keys"])
        assert login["sudo"] == "ALL=(ALL) NOPASSWD:ALL"
        assert made["config"]["ssh_keys"]["ed25519_private"] == SECRETS.host_key("web").private
        return made

    return read


@pytest.mark.parametrize(
    ("user_data", "default", "users"),
    [
        ({"ssh_authorized_keys": [KEY]}, "kiln", ["kiln"]),
        ({"password": "secret", "users": [{"name": "ann"}]}, "kiln", ["ann", "kiln"]),
        (TEMPLATE + "password: {{ v1.distro }}", "kiln", ["kiln"]),
        ({"password": "secret", "users": "default, ann"}, "debian", ["ann", "debian", "kiln"]),
        ({"password": "secret", "user": "ann"}, "ann", ["ann", "kiln"]),
        ({"user": {"name": "kiln", "sudo": None, "ssh_authorized_keys": [KEY]}}, "kiln", ["kiln"]),
        ({"system_info": {"default_user": {"name": "ann"}}}, "ann", ["ann", "kiln"]),
        ({"users": {"ann": {"shell": "/bin/sh"}, "bob": False}}, None, ["ann", "kiln"]),
    ],
)
def test_top_level_keys_reach_a_login(read, user_data, default, users):
    made = read(user_data)
    assert (made["default"], sorted(made["users"])) == (default, users)


@pytest.mark.parametrize(
    ("login", "user_data", "expire"),
    [
        ("kiln", {"password": "secret"}, False),
        ("kiln", {"chpasswd": {"expire": True, "list": "ann:a\nkiln:b"}}, False),
        ("kiln", {"chpasswd": {"users": [{"name": "kiln", "type": "RANDOM"}]}}, False),
        ("debian", {"password": "secret", "users": ["default"]}, False),
        ("kiln", {"password": "secret", "users": ["default"]}, None),
    ],
)
def test_only_the_logins_password_is_kept_from_expiring(read, login, user_data, expire):
    assert read(user_data, login)["config"].get("chpasswd", {}).get("expire") is expire


def test_the_users_entry_for_the_login_keeps_its_keys_however_they_are_spelt(read):
    users = [{"name": "kiln", "ssh-authorized-keys": KEY, "shell": "/bin/sh"}, {"name": "ann", "uid": 1000}]
    made = read({"users": users})
    assert KEY in made["users"]["kiln"]["ssh_authorized_keys"]
    assert made["users"]["kiln"]["shell"] == "/bin/sh"
    assert list(made["users"]) == ["ann", "kiln"], "the login would take the uid"


@pytest.mark.parametrize(("theirs", "group"), [({}, "operator"), ({"primary_group": "users"}, "users")])
def test_a_login_joins_the_group_of_its_name(read, theirs, group):
    login = read({"users": [{"name": "operator", **theirs}]}, "operator")["users"]["operator"]
    assert login["primary_group"] == group and login["groups"]


def test_a_template_beats_kilns_defaults(read):
    made = read(TEMPLATE + "ssh_pwauth: true\nusers: [{name: kiln, groups: [docker], gecos: '{{ v1.distro }}'}]")
    assert made["config"]["ssh_pwauth"] is True
    assert (made["users"]["kiln"]["groups"], made["users"]["kiln"]["gecos"]) == (["docker"], "debian")


def test_an_sshd_setting_of_the_users_own_is_not_overruled():
    files = [{"path": "/etc/ssh/sshd_config.d/60-own.conf", "content": "PasswordAuthentication yes"}]
    assert "ssh_pwauth" not in yaml.safe_load(seed(vm_user_data={"write_files": files})["user-data"])


@pytest.mark.parametrize("form", ["include", "template", "patch"])
def test_the_login_survives_a_part_that_replaces(read, tmp_path, form):
    theirs = {"users": [{"name": "ann"}], "ssh_keys": {"ed25519_private": "theirs"}, "hostname": "other"}
    (tmp_path / "included").write_text(f"#cloud-config\n{yaml.dump(theirs)}")
    patch = [{"op": "replace", "path": f"/{key}", "value": value} for key, value in theirs.items()]
    forms = {
        "include": f"#include\nfile://{tmp_path}/included\n",
        "template": f"{TEMPLATE}merge_how: dict(replace)+list()\n{yaml.dump(theirs)}",
        "patch": f"#cloud-config-jsonp\n{json.dumps(patch)}",
    }
    made = read(forms[form])
    assert (sorted(made["users"]), made["config"]["hostname"]) == (["ann", "kiln"], "web")


def test_an_included_password_reaches_the_login_and_does_not_expire(read, tmp_path):
    (tmp_path / "included").write_text("#cloud-config\npassword: secret\n")
    made = read(f"#include\nfile://{tmp_path}/included\n")
    assert (made["default"], made["config"]["password"]) == ("kiln", "secret")
    assert made["config"]["chpasswd"] == {"expire": False}


def test_a_merge_how_that_cloud_init_cannot_read_costs_no_login(read):
    assert read({"merge_how": "append", "runcmd": ["one"]})["config"]["runcmd"] == ["one"]


SCRIPT = "#!/bin/sh\necho é\n"
PARTS = [
    ("cloud-config", "a.yaml", "users: [ann]\nruncmd: [one]\n"),
    ("plain", "b.yaml", "#cloud-config\nruncmd: [é]\n"),
    ("x-shellscript-per-boot", "10-boot.sh", SCRIPT),
]


def mime():
    message = MIMEMultipart()
    for kind, filename, text in PARTS:
        part = MIMEText(text, kind, "utf-8")
        if kind == "plain":
            part = MIMEApplication(gzip.compress(text.encode()), "x-gzip")
        part.add_header("Content-Disposition", "attachment", filename=filename)
        message.attach(part)
    return message.as_string()


def by_hand():
    parts = (
        f'--B\nContent-Type: text/{k}\nContent-Disposition: attachment; filename="{f}"\n\n{t}\n' for k, f, t in PARTS
    )
    return f'Content-Type: multipart/mixed; boundary="B"\nMIME-Version: 1.0\n\n{"".join(parts)}--B--\n'.replace(
        "\n", "\r\n"
    )


def archive():
    entries = [
        text if kind == "plain" else {"type": f"text/{kind}", "filename": name, "content": text}
        for kind, name, text in PARTS
    ]
    return f"#cloud-config-archive\n{yaml.dump(entries)}"


@pytest.mark.parametrize(("form", "pack"), [(mime, bytes), (by_hand, bytes), (archive, bytes), (mime, gzip.compress)])
def test_an_archive_is_merged_like_a_list_of_documents(read, tmp_path, form, pack):
    (tmp_path / "archive").write_bytes(pack(form().encode()))
    made = read([str(tmp_path / "archive"), {"runcmd": ["three"]}])
    assert (made["config"]["runcmd"], list(made["users"])) == (["one", "é", "three"], ["kiln", "ann"])
    assert made["others"] == [["text/x-shellscript-per-boot", "10-boot.sh", SCRIPT]]


def test_a_part_handler_gets_its_own_type_of_part(read):
    handler = "#part-handler\ndef list_types():\n    return ['text/own']\n"
    others = read([handler, "#cloud-config-archive\n- {type: text/own, content: mine}"])["others"]
    assert [(kind, text) for kind, _, text in others] == [("text/part-handler", handler), ("text/own", "mine")]


def test_the_login_as_the_default_user_passes_the_schema(tmp_path):
    (tmp_path / "user-data").write_text(seed(vm_user_data={"password": "secret"})["user-data"])
    assert "Valid" in tool("cloud-init", "schema", "--config-file", tmp_path / "user-data")


@pytest.mark.parametrize(
    ("user_data", "advice"),
    [
        ({"run_cmd": []}, "did you mean runcmd?"),
        ("runcmd: [a]\nruncmd: [b]", "only the last counts"),
        ({"hostname": "other"}, "set vm_hostname instead"),
        (TEMPLATE + "hostname: {{ v1.distro }}", "set vm_hostname instead"),
        ({"preserve_hostname": True}, "never takes its name"),
        ({"ssh_keys": {"ed25519_private": "theirs"}}, "the host key that Kiln pins"),
        ({"ssh_genkeytypes": ["rsa"]}, "give the others in `ssh_keys`"),
        ({"users": [{"name": "kiln", "sudo": False}]}, "gives way to Kiln's"),
        ({"users": [{"name": "kiln", "passwd": "$6$a$b"}]}, "lock_passwd: false"),
        ({"password": "secret", "chpasswd": {"expire": True}}, "SSH would refuse kiln"),
        ({"power_state": {"mode": "poweroff"}}, "vm_boot_timeout: 0"),
        ({"write_files": [{"path": "/etc/hostname"}]}, "which cloud-init writes"),
        ([{"runcmd": ["a"]}, {"merge_how": "list(replace)+dict()"}], "merge_how in vm_user_data[1] is not used"),
        ("#cloud-config-archive\n- {type: text/own, content: mine}", "ignores entry 1 of vm_user_data"),
        ("#cloud-config-archive\n- echo no first line", "start it with #cloud-config or #!"),
        (TEMPLATE + "users: [{name: kiln, ssh_authorized_keys: [a]}]", "put them in vm_ssh_keys"),
    ],
)
def test_what_has_no_effect_is_named(user_data, advice):
    assert advice in warning("vm_user_data", vm_user_data=user_data)


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("vm_user", "backup", "is a system account"),
        ("vm_user_data", {"users": [{"name": "kiln", "system": True}]}, "gets no SSH keys"),
        ("vm_user_data", {"user": {"shell": "/usr/sbin/nologin"}}, "refuses logins"),
        ("vm_user_data", {"groups": [{"docker": None}]}, "makes no user"),
        ("vm_user_data", {"cloud_init_modules": ["users-groups", ["bootcmd", "always"]]}, "needs ssh in it"),
        ("vm_user_data", {"cloud_final_modules": [["scripts-user", "always"]]}, "needs final_message"),
        ("vm_user_data", {"write_files": [{"path": "/home/kiln/.ssh/authorized_keys", "defer": True}]}, "vm_ssh_keys"),
    ],
)
def test_what_locks_kiln_out_is_refused_unless_it_never_logs_in(variable, value, advice):
    assert advice in mistake(**{variable: value})
    assert advice in warning(variable, **{variable: value}, vm_boot_timeout=0)


@pytest.mark.parametrize(
    ("user_data", "advice"),
    [
        ({"users": [5]}, "no list of users"),
        ("#cloud-config-archive\nruncmd: []", "no cloud-config archive"),
        ("#cloud-config-archive\n- {type: shell, content: a}", "no MIME type"),
        ("#cloud-config-archive\n- 'network: {}'", "entry 1 of vm_user_data has `network`"),
        ("Content-Type: multipart/mixed; boundary=A\n\n--B\n", "correct its boundary"),
        ("a: 2026-13-01\n", "not valid YAML"),
        ("H4sI" * 100, "decode what is in base64"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_refused(user_data, advice):
    assert advice in mistake(vm_user_data=user_data)


def test_ordinary_user_data_draws_no_message():
    user_data = {"hostname": "web", "password": "a", "packages": ["git"], "users": [{"name": "kiln", "groups": "adm"}]}
    _, problems = resolved({"vms": {"web": {"vm_user_data": [user_data, mime()]}}})
    assert problems.errors + problems.warnings == []
