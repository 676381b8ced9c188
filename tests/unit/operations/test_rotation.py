"""The secrets' generations, and k3s's new CAs as OpenSSL and k3s read them."""

from dataclasses import replace

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.authorities import Chain, root_pin, widest
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Record
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.sensitive import masker_for
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Renewal, Secrets
from sandbox.commands import run

from tests.standins.k3s import chains
from tests.standins.kubernetes.pki import Authority


def test_a_renewal_changes_only_what_the_marks_put_in_force():
    first, renewal = Secrets.mint("lab"), Renewal.mint(["ssh_key"], {"os": {"key": "a-key-of-talos"}})
    both = Secrets.parse(first.with_renewals([renewal]).dumps(), "file")
    assert [yaml.safe_load(each.dumps())["format"] for each in (first, both)] == [1, 2]
    assert both.renewals == (renewal,) and both.client_key == first.client_key
    rotated = replace(both, standing=Record(facts={"generations ssh_key": f"{renewal.id} first"}).standing)
    assert rotated.client_keys == [rotated.client_key, first.client_key] and rotated.client_key != first.client_key
    assert (rotated.host_key("a"), rotated.digest("x")) == (first.host_key("a"), first.digest("x"))
    shown = masker_for({}, None, both)(f"said {renewal.seed} and a-key-of-talos")
    assert renewal.seed not in shown and "a-key-of-talos" not in shown


@pytest.mark.parametrize("damage", [{"seed": "short"}, {"made": "never"}, {"seed": None}])
def test_a_damaged_renewal_is_refused(damage):
    document = yaml.safe_load(Secrets.mint("lab").with_renewals([Renewal.mint(["tokens"], {})]).dumps())
    document["renewals"][0] |= damage
    with pytest.raises(KilnError, match="not a whole Kiln secrets file"):
        Secrets.parse(document, "file")


def test_a_backup_carries_nothing_of_the_logins_generations():
    facts = {"generations ssh_key": "ab", "rotating": "ab 1 ssh_key", "renewal": "ab", "k3s_version": "v1"}
    assert Record(facts=facts).distribution_facts == {"k3s_version": "v1"}


def test_each_step_of_a_cas_rotation_trusts_its_neighbours_and_the_last_not_the_first(tmp_path):
    def trusts(truster, signer):
        (tmp_path / "trusted").write_text(truster.certificates)
        (tmp_path / "shown").write_text(Authority(signer.certificates, signer.keys).issue("someone").cert)
        verify = "openssl verify -no-CApath -no-CAstore -CAfile trusted -untrusted shown shown || true"
        return run("sh", "-c", verify, cwd=tmp_path).strip().endswith("shown: OK")

    founded = Authority.create("k3s-client-ca@1")
    old = Chain(founded.cert, founded.key)
    for rotation in ("first", "second"):
        both = old.succeeded("client-ca", rotation)
        new = both.alone()
        for before, after in ((old, both), (both, new)):
            assert trusts(before, after) and trusts(after, before)
            assert chains.why_not_successor(before.certificates, after.certificates) is None
            assert widest([before.certificates, after.certificates]) == both.certificates
        assert not trusts(new, old) and widest([old.certificates, new.certificates]) is None
        assert root_pin(both.certificates) == "" and root_pin(new.certificates) == chains.ca_hash(new.certificates)
        assert new.is_from(rotation) and not new.is_custom and new.alone() == new
        old = new
    assert Chain(Authority.create("Acme").cert + founded.cert, "").is_custom
