"""The quorum guard, and the order of versions."""

from itertools import pairwise

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.quorum import Quorum
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.versions import version_key, why_unsupported


def quorum(servers, **options):
    """A capital letter is a healthy server."""
    return Quorum(frozenset(servers.upper()), frozenset(filter(str.isupper, servers)), **options)


def allowed(check):
    try:
        check("A")
    except KilnError:
        return False
    return True


@pytest.mark.parametrize(
    ("servers", "may_pause", "may_go"),
    [
        ("A", True, False),
        ("AB", True, True),
        ("Ab", False, False),
        ("ABC", True, True),
        ("ABc", False, False),
        ("aBC", True, True),
        ("ABCd", False, True),
        ("ABCDe", True, True),
        ("ABCde", False, False),
        ("abCDE", True, True),
    ],
)
def test_what_may_happen_to_server_a(servers, may_pause, may_go):
    assert (allowed(quorum(servers).allow_pause), allowed(quorum(servers).allow_removal)) == (may_pause, may_go)


def test_an_external_datastore_needs_only_one_other_server():
    assert allowed(quorum("ABc", has_etcd=False).allow_removal)
    assert not allowed(quorum("Abc", has_etcd=False).allow_removal)


def test_only_one_or_two_servers_mean_downtime():
    assert [quorum(servers).stops_without("A") for servers in ("A", "AB", "ABC")] == [True, True, False]


def test_the_order_of_versions():
    ordered = ["v1.9.0", "v1.34.1-rc1+k3s1", "v1.34.1-rc2+k3s1", "v1.34.1+k3s2", "v1.34.1+k3s10", "v1.34.10+k3s1"]
    assert all(version_key(older) < version_key(newer) for older, newer in pairwise(ordered))


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [("v1.34.3+k3s1", None), ("v1.35.9+k3s1", None), ("v1.36.0+k3s1", "skips"), ("v1.34.2+k3s1", "downgrade")],
)
def test_supported_upgrades(wanted, reason):
    why = why_unsupported("v1.34.2+k3s2", wanted)
    assert reason in why if reason else why is None
