import socket
import ssl

import pytest
import urllib3
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.api import parse_url

from tests.standins.kubernetes.pki import Authority

from .conftest import connect


def refusal(pve, **arguments):
    with pytest.raises(KilnError) as raised:
        connect(pve, **arguments)
    message = str(raised.value)
    assert "\n" not in message
    assert pve.token.secret not in message
    return message


def test_a_bad_token(pve):
    assert "refused the token kiln@pve!ci; check its secret" in refusal(pve, api_token=f"{pve.token}0")
    assert "user@realm!name=secret" in refusal(pve, api_token=pve.token.secret)


def test_an_untrusted_certificate_gives_the_fingerprint_that_then_works(pve):
    assert f"set proxmox_fingerprint: '{pve.fingerprint}'" in refusal(pve, ca_file=None)
    assert pve.requests == []
    assert connect(pve, ca_file=None, fingerprint=pve.fingerprint).online == ["pve1", "pve2"]


def test_another_certificate_than_the_pinned_one_never_sees_the_token(pve):
    assert "is not the pinned one" in refusal(pve, fingerprint="AB" * 32, validate_certs=False)
    assert pve.requests == []


def test_the_nodes_own_ca_is_trusted_where_python_is_strict(pve, monkeypatch):
    def as_in_python_3_13(**options):
        context = urllib3.util.create_urllib3_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", as_in_python_3_13)
    assert connect(pve).online


def test_another_ca_or_another_name_is_not_trusted(pve, tmp_path):
    (tmp_path / "other.pem").write_text(Authority.create("other").cert)
    assert "is not trusted" in refusal(pve, ca_file=str(tmp_path / "other.pem"))
    assert "is not trusted" in refusal(pve, api_url=pve.url.replace("127.0.0.1", "localhost"))
    assert pve.requests == []


def test_verification_can_be_turned_off(pve):
    assert connect(pve, ca_file=None, validate_certs=False).online


def test_a_closed_port(pve):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{unused.getsockname()[1]}"
        assert refusal(pve, api_url=url).startswith(f"no answer from Proxmox at {url} (Connection refused)")


def test_a_read_is_repeated_when_the_proxy_fails(pve):
    pve.faults.refuse("GET /cluster/resources", "Broken pipe", 596, times=2)
    assert connect(pve).vms == {}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("pve1", "https://pve1:8006"),
        ("https://pve1:8006/api2/json/", "https://pve1:8006"),
        ("https://proxy/pve/", "https://proxy:443/pve"),
        ("[fd00::1]", "https://[fd00::1]:8006"),
    ],
)
def test_urls(written, meant):
    assert parse_url(written).geturl() == meant


@pytest.mark.parametrize("written", ["http://pve1:8006", "https://pve1:port", "https://me:secret@pve1", ""])
def test_bad_urls(written):
    with pytest.raises(KilnError, match="must look like"):
        parse_url(written)
