import base64
import json
import time
from urllib.parse import quote

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.masking import MASK, Masker
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.sensitive import masker_for
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets

from tests.unit.core.support import resolved

SECRETS = Secrets("lab", "0123456789ab", "5e" * 32, {"talos": {"trustdinfo": {"any": "in-a-section"}}})
KEY = SECRETS.client_key.private


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("pulling https://bob:{}@registry.example.org/v2", "hunter2"),
        ("pulling https://bob:{}@registry.example.org/v2", "hun/ter2"),
        ("mysql://k3s:{}@tcp(db:3306)/k3s", "p@ssword"),
        ("GET https://example.org/os.qcow2?X-Sig={}", "abc"),
        ("PVEAPIToken=kiln@pve!ci={}", "0b5a9c1e-aaaa-4bbb-8ccc-123456789abc"),
        ("Authorization: Basic {}", "Ym9iOmh1bnRlcjI="),
        ("chpasswd -e kiln:{}", "$6$salt$Ab/cd.ef"),
        ("chpasswd -e kiln:{}", "$y$j9T$salt$Abcd"),
        ("joining with K10" + "a" * 64 + "::server:{}", "hunter2"),
        ("joining with {}", "abcdef.0123456789abcdef"),
        ("as {}", "eyJhbGci.eyJzdWIi.c2ln"),
        ("Set the following 'random' passwords\n\nroot:x\nkiln:{}\n", "hunter2"),
        ("k3s agent --token {} --debug", "hunter2"),
        ("AWS_SECRET_ACCESS_KEY={}", "hunter2"),
        ('{{"password":"{}"}}', "hunter two"),
        ('msg="{{\\"password\\":\\"{}\\"}}"', "hunter2"),
        ("db_password = {}", "hunter2"),
        ("pass\x1b[0mword: {}", "hunter2"),
        ("k3s_token={}", "hunter2"),
        ("derived, and cut short: {}", SECRETS.derive("anything").hex()[:40]),
        ("crt {}", base64.b64encode(SECRETS.derive("anything")).decode()),
    ],
)
def test_an_unknown_secret_is_known_by_its_shape(line, secret):
    masked = Masker((), labels={"k3s_token"})(line.format(secret))
    assert (MASK in masked, [part for part in secret.split() if part in masked]) == (True, [])


@pytest.mark.parametrize("tail", [KEY, KEY[:150], KEY[110:], json.dumps(KEY), KEY.replace("\n", "\nhost: ")])
def test_no_line_of_a_private_key_is_left(tail):
    masked = Masker(())(tail)
    assert [line for line in KEY.splitlines()[1:-1] if line[:12] in masked or line[-12:] in masked] == []


@pytest.mark.parametrize(
    "line",
    [
        "pve1: proxmox_api_token: the token lacks VM.Config.Memory on /vms",
        "open /var/lib/rancher/k3s/agent/containerd/containerd.log: no such file",
        "server-1.root-0.kiln1-0123456789ab.qcow2 on https://192.168.150.11:6443/readyz",
        "v1.34.1+k3s1 with cpu_type: host-passthrough, in SubjectAccessReviewAuthorizationWebhook",
    ],
)
def test_what_helps_to_find_the_fault_stays(line):
    assert Masker((), labels={"proxmox_api_token"})(line) == line


def test_a_known_secret_is_hidden_however_a_log_spells_it():
    secret = 'é "x" y/z'
    spellings = [secret, json.dumps(secret)[1:-1], quote(secret, safe=""), base64.b64encode(secret.encode()).decode()]
    assert {Masker([secret])(f"<{spelling}>").replace("=", "") for spelling in spellings} == {f"<{MASK}>"}


def test_a_long_line_takes_little_time():
    started = time.process_time()
    Masker(["hunter2"])(" ".join(piece * 20_000 for piece in ("a", "a-", "Z", "://", "token")))
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    "variables",
    [
        {"k3s_token": "hunter"},
        {"proxmox_api_token": "kiln@pve!ci=hunter"},
        {"proxmox_api_token": "hunter"},
        {"vm_password_hash": "hunter"},
        {"ansible_become_password": "hunter"},
        {"k3s_registries__more": {"configs": {"r": {"auth": {"username": "bob", "password": "hunter"}}}}},
        {"k3s_config": {"datastore-endpoint": "postgres://k3s:hunt%65r@db/k3s"}},
        {"k3s_config": {"etcd-s3-secret-key": "hunter"}},
        {"k3s_config": {"kube-apiserver-arg": ["oidc-client-secret=hunter"]}},
        {"k3s_environment": {"ANYTHING": "hunter"}},
        {"vm_image": {"url": "https://bob:hunter@example.org/os.qcow2"}},
        {"vm_user_data": "chpasswd:\n  list: |\n    root:hunter\n"},
        {"vm_user_data": "#!/bin/sh\nexport DB_PASSWORD=hunter\n"},
        {"vm_user_data": "user-data.yml"},
    ],
    ids=str,
)
def test_a_secret_of_the_inventory_is_hidden_where_a_log_quotes_it_bare(variables, tmp_path):
    (tmp_path / "user-data.yml").write_text("users: [{name: bob, plain_text_passwd: hunter}]")
    inventory, _ = resolved({"vms": {"web": variables}}, folder=tmp_path)
    assert masker_for({"web": variables}, inventory, None)("said hunter here") == f"said {MASK} here"


def test_user_data_and_the_secrets_file_are_hidden_but_the_names_of_hosts_are_not():
    variables = {"vm_user_data": {"runcmd": ["join the mesh as blue", "enrol tskey1abc"], "fqdn": "webserver-one"}}
    inventory, _ = resolved({"vms": {"webserver-one": variables}})
    mask = masker_for({"webserver-one": variables}, inventory, SECRETS)
    masked = mask("webserver-one + join the mesh as blue, tskey1abc, in-a-section")
    assert masked == f"webserver-one + {MASK}, {MASK}, {MASK}"
