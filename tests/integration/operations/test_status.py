"""`status` where there is little to see."""

from tests.integration.k3s.cluster import on_libvirt


def test_status_before_the_first_run_and_without_a_hypervisor(tmp_path):
    with on_libvirt(tmp_path, "server-1") as cluster:
        report = cluster.status()
        assert (report["founded"], report["nodes"]["server-1"]["power"], report["problems"]) == (False, "absent", [])

        report = cluster.status(libvirt_uri=f"qemu+unix:///system?socket={tmp_path}/none", libvirt_manage_host=False)
        assert report["nodes"]["server-1"]["power"] is None
        assert "local did not answer" in report["problems"][0]
        assert not list(tmp_path.glob("**/.kiln"))
