"""Which UEFI firmware and variables a VM really starts with."""

from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.domain_plan import compare_domain
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.domain_spec import DomainSpec
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.host import Host

from .direct import call

SECURE = {"name": "secure", "state": "running", "memory": "128M", "secure_boot": True}


def has_vendor_keys(hypervisor):
    return b"Microsoft Corporation" in hypervisor.path("/var/lib/libvirt/qemu/nvram/secure_VARS.fd").read_bytes()


def test_secure_boot_starts_in_setup_mode_on_request_and_changes_only_with_a_reset(fresh_hypervisor):
    def converge(**options):
        result = call(fresh_hypervisor, "libvirt_domain", **SECURE, shutdown_timeout=0, **options)
        assert not result.get("failed"), result
        return result

    converge(enrolled_keys=False)
    assert "<loader readonly='yes' secure='yes'" in fresh_hypervisor.virsh("dumpxml", "secure")
    assert not has_vendor_keys(fresh_hypervisor)
    assert converge(enrolled_keys=False)["changes"] == converge()["changes"] == []

    waiting = converge(enrolled_keys=True)
    assert not waiting["changed"] and "set `reset`" in waiting["changes"][0]
    converge(enrolled_keys=True, reset=True, restart=True)
    assert has_vendor_keys(fresh_hypervisor)

    call(fresh_hypervisor, "libvirt_domain", name="secure", state="absent")
    converge()
    assert has_vendor_keys(fresh_hypervisor), "the default"


def test_a_libvirt_that_can_be_told_is_asked_for_firmware_in_flash():
    def loaders(version, firmware):
        plan = compare_domain(DomainSpec("vm", firmware=firmware), None, Host("x86_64", True, ["x86_64"], version), "x")
        return [loader.attrib for loader in plan.definition.iterfind("os/loader")]

    assert loaders(11_003_000, "uefi") == [{"type": "pflash"}]
    assert loaders(11_003_000, "bios") == loaders(9_000_000, "uefi") == []
