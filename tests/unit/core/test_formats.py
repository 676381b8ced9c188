"""What users have stored in format 1 must read the same in every release. Never edit these values; add new ones."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.base_images import Shelf
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.names import VolumeName
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.pools import Pool
from ansible_collections.kiln.cluster.plugins.module_utils.marks import Mark
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.claim import Claim
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.provenance import Provenance
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.rebuilds import (
    built_from,
    rebuild_changes,
    with_macs,
)
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.failure import Failure
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.folder import StateFolder
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets

from .support import node

OWNER = "0123456789ab"
SECRETS = Secrets.parse(f"format: 1\ncluster: lab\nid: {OWNER}\nseed: {'ab' * 32}\nsections: {{}}\n", "secrets.yml")
MARK = (
    '{"details":{"built":{"config":"c494a657521c","first_boot":"cloud-init","hostname":"web","image":"4fb54eba2a2'
    'd","nics":[{"dns":["192.168.150.1"],"dns_search":["lab.internal"],"gateway":"192.168.150.1","ip":"192.168.15'
    '0.5/24","mac":"52:d5:16:b0:56:2e","name":"primary","network":"lab"}],"secure_boot":false,"user":"kiln"},"clu'
    'ster":"lab","generation":0,"host":"web","record":{"facts":{"distribution":"k3s"},"founded":true,"serial":1},'
    '"role":"vm"},"format":1,"owner":"0123456789ab","subject":"uuid"}'
)


def test_secrets_give_the_same_keys():
    assert (
        SECRETS.client_key.public == "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPInhHF20u1lmoC3bv654mzc8LiNjKqp9i7AXqHSCrn3"
    )
    assert (
        SECRETS.host_key("web").public
        == "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAID7NxcBi07vFL+sL+ATPYdDZmD1p2rdKvYIgtk88eLfd"
    )


def test_a_marked_vm_needs_no_rebuild():
    mark = Mark.loads(MARK)
    built = Provenance.from_details(mark.details).built
    spec = with_macs(node(vm_ip="192.168.150.5", vm_user_data="# A comment\nruncmd: [date]"), None, SECRETS)
    assert mark.claims(OWNER, "uuid")
    assert rebuild_changes(built, built_from(spec, SECRETS), spec) == []
    assert Provenance.from_details(mark.details).to_details() == mark.details


def test_a_newer_mark_of_ours_stops_the_run_and_anothers_is_foreign():
    newer = MARK.replace('"format":1', '"format":3')
    assert Mark.loads(newer, "another") is None
    with pytest.raises(KilnError, match="upgrade Kiln"):
        Mark.loads(newer, OWNER)


def test_volume_names():
    name = VolumeName.parse(f"web.example.org.disk-fast-data.kiln1-{OWNER}.qcow2", OWNER)
    assert (name.subject, name.kind, name.detail) == ("web.example.org", "disk", "fast-data")
    assert VolumeName.parse(f"web.root-0.kiln1-{OWNER}-clone.qcow2", OWNER) is None
    base, proof = f"c0ffee.base-1a2b3c.kiln1-{OWNER}.qcow2", f"debian-13-x.base-c0ffee-1a2b3c.kiln1-{OWNER}.ready"
    assert {key: str(value) for key, value in Shelf.of([base, proof], OWNER).ready.items()} == {"debian-13-x": base}


@pytest.mark.parametrize("uuid", ["e5cca6ab-e28a-5a9a-8099-ffaa316a89fa", "f227d214-2a79-5424-8658-5ee55543b2af"])
def test_a_pool_is_known_by_its_uuid(uuid):
    pool = Pool("lab", uuid, "dir", "/srv/lab", active=True, autostart=True)
    assert pool.belongs_to(OWNER) and not pool.belongs_to("another")


def test_a_claim():
    claim = Claim.parse(name := f"kiln1-claim_my-lab_{OWNER}_1800000000_ci_7.example.org.1a2b3c4d")
    assert (claim.cluster, claim.owner, claim.holder) == ("my-lab", OWNER, "ci_7.example.org/1a2b3c4d")
    assert claim.until.isoformat() == "2027-01-15T08:00:00+00:00" and claim.name == name


def test_the_note_of_a_failure(tmp_path):
    note = '{"format":1,"time":"t","operation":"site","task":"Plan","plan":"a","error":"b","versions":{"c":"1"}}'
    (tmp_path / "failure.json").write_text(note)
    assert Failure.read(StateFolder(tmp_path)) == Failure("t", "site", "Plan", "a", "b", {"c": "1"})
    (tmp_path / "failure.json").write_text(note.replace('"format":1', '"format":2'))
    with pytest.raises(KilnError, match="from a newer Kiln"):
        Failure.read(StateFolder(tmp_path))
