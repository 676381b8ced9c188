"""Kiln's idea of Proxmox's options, beside Proxmox's own schema."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.passthrough import check_options, unknown_names

from tests.standins.proxmox.contract import Contract

CONFIG = "/nodes/{node}/qemu/{vmid}/config"


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ({"scsihw": "virtio"}, "give one of virtio-scsi-pci"),
        ({"balloon": "1G"}, "a whole number"),
        ({"cpulimit": 129}, "from 0 to 128"),
        ({"memory": "2G"}, "a number of MiB"),
        ({"tablet": "maybe"}, "true or false"),
        ({"hotplug": "disks"}, "a list of network"),
        ({"agent": {"fstrim_cloned_disks": True}}, "lacks its enabled"),
        ({"cpu": "host,flags=aes"}, "with their signs"),
        ({"boot": "scsi0"}, "order=scsi0"),
        ({"sata6": "none,media=cdrom"}, "use sata0 to sata5"),
        ({"scsi4": "/dev/sdb"}, "root@pam"),
        ({"scsi4": "file=ceph:8"}, "would allocate"),
        ({"ide0": "debian.iso,media=cdrom"}, "names no volume"),
        ({"hostpci0": "0000:01:00.0"}, "mapping=NAME"),
        ({"serial1": "/dev/ttyS0"}, "root@pam"),
        ({"vmgenid": 1}, "root@pam"),
    ],
)
def test_what_proxmox_would_refuse_is_named(option, complaint):
    with pytest.raises(KilnError, match=f"the option {next(iter(option))} .*{complaint}"):
        check_options(option)


def test_values_are_taken_as_people_write_them():
    given = {"numa": "yes", "tablet": False, "cpu": {"cputype": "host", "flags": ["+aes", "-pcid"]}, "usb0": "spice"}
    assert check_options(given) == {"numa": "1", "tablet": "0", "cpu": "cputype=host,flags=+aes;-pcid", "usb0": "spice"}


def test_a_misspelt_name_or_key_is_unknown():
    assert [*unknown_names("baloon", "0"), *unknown_names("agent", "1,fstrim=1")] == ["baloon", "fstrim"]


@pytest.mark.parametrize("major", [8, 9])
def test_all_that_the_schema_allows_is_known_or_has_a_reason(major):
    endpoints = Contract(major).endpoints
    if endpoints is None:
        pytest.skip("KILN_CONTRACTS is not set")
    for name, rule in endpoints[CONFIG]["PUT"]["parameters"]["properties"].items():
        key = name.replace("[n]", "0")
        try:
            check_options({key: None})
        except KilnError:
            continue
        keys = rule["format"] if isinstance(rule.get("format"), dict) else {}
        assert unknown_names(key, ",".join(f"{each}=1" for each in keys)) == {}
        limits = [rule[limit] for limit in ("minimum", "maximum") if limit in rule]
        for value in (*(rule.get("enum") or ()), *limits):
            assert check_options({key: value}) == {key: str(value)}
