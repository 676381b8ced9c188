"""What a plain etcd snapshot needs of the inventory."""

import base64

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.steps import STEPS

from tests.standins.kubernetes.pki import Authority
from tests.unit.talos.specs import node


@pytest.fixture
def facts(make_run, bundle, tmp_path):
    def facts(*, ca=None, more=b"", stored=False, **given):
        ca = ca or base64.b64decode(bundle["certs"]["k8s"]["crt"]).decode()
        snapshot, run = tmp_path / "db", make_run(node(), **given)
        images = b"registry.k8s.io/kube-apiserver:v1.33.9 registry.k8s.io/kube-apiserver:v1.34.1"
        snapshot.write_bytes(b"\0/registry/configmaps/default/kube-root-ca.crt\0" + ca.encode() + images + more)
        if stored:
            run.state.write("secrets.yml", run.secrets.dumps())
        return STEPS(run).facts_for(snapshot)

    return facts


def test_the_versions_are_the_inventorys_or_else_the_snapshots(facts, bundle):
    assert facts(talos_secrets=bundle)["talos_kubernetes_version"] == "v1.34.1"
    found = facts(stored=True, talos_version="1.12.3", talos_kubernetes_version="1.34.5")
    assert found == {"talos_version": "v1.12.3", "talos_kubernetes_version": "v1.34.5", "talos_schema": "v1.12"}
    with pytest.raises(KilnError, match=r"the snapshot is of Kubernetes v1\.34\.1"):
        facts(stored=True, talos_kubernetes_version="1.33.9")


def test_new_secrets_and_another_clusters_are_refused(facts, bundle):
    with pytest.raises(KilnError, match="new ones cannot read it"):
        facts()
    with pytest.raises(KilnError, match="the snapshot is of a cluster with other secrets"):
        facts(ca=Authority.create("kubernetes").cert, talos_secrets=bundle)
    with pytest.raises(KilnError, match="differs from the secrets in"):
        facts(stored=True, talos_secrets=bundle | {"trustdinfo": {"token": "other"}})


def test_secrets_in_the_oldest_cipher_need_its_key_in_a_patch(facts, bundle, monkeypatch):
    monkeypatch.setitem(bundle["secrets"], "aescbcencryptionsecret", "a2V5")
    with pytest.raises(KilnError, match=r"set cluster\.aescbcEncryptionSecret"):
        facts(more=b"k8s:enc:aescbc:v1:key1:", talos_secrets=bundle)
