"""The kubeconfig's address and credentials."""

from datetime import timedelta

import pytest
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.credentials import Authority
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.kubeconfig import (
    Kubeconfig,
    converge_kubeconfig,
    endpoint_url,
)

from tests.standins.kubernetes import pki
from tests.unit.k3s.runs import run_of


def new_authority():
    client_ca = pki.Authority.create("clients")
    return Authority("the servers' CA", client_ca.cert, client_ca.key)


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({}, None),
        ({"cluster_vip": "10.0.0.5"}, "https://10.0.0.5:6443"),
        ({"cluster_vip": "10.0.0.5", "cluster_endpoint": "api.test"}, "https://api.test:6443"),
        ({"cluster_endpoint": "https://api.test:443/"}, "https://api.test:443"),
        ({"cluster_endpoint": "[fd00::5]:8443"}, "https://[fd00::5]:8443"),
    ],
)
def test_the_endpoint(tmp_path, variables, url):
    assert endpoint_url(run_of(tmp_path, **variables).cluster) == url


def test_credentials_are_kept_until_they_near_their_end_or_their_ca_is_gone():
    authority = new_authority()
    fresh, ageing, foreign = authority.issue(), authority.issue(timedelta(days=89)), new_authority().issue()
    assert [authority.keep_or_renew(current) is current for current in (fresh, ageing, foreign)] == [True, False, False]


def test_the_kubeconfig_keeps_its_server_for_as_long_as_that_will_do(tmp_path):
    run, authority = run_of(tmp_path), new_authority()
    run.state.create()
    run.state.write("kubeconfig", "not: [a kubeconfig")
    assert converge_kubeconfig(run, authority, ["https://b"])
    assert not converge_kubeconfig(run, authority, ["https://a", "https://b"])
    assert converge_kubeconfig(run, authority, ["https://a"])
    assert Kubeconfig.parse(run.state.read("kubeconfig")).url == "https://a"
