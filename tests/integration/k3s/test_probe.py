"""What the probe reads from a real kernel."""

from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.probe import Seen, probe_script

from tests.unit.k3s.test_prerequisites import AGENT


def test_the_probe_tells_whether_there_is_a_default_route(namespace):
    def lacks_route():
        return "route" in Seen.parse(AGENT, namespace.run("sh", "-ec", probe_script(AGENT))).lacks

    namespace.add_bridge("lan")
    assert lacks_route()
    for everywhere in ("0.0.0.0/0", "::/0"):
        namespace.ip(f"route add {everywhere} dev lan")
        assert not lacks_route()
        namespace.ip(f"route delete {everywhere}")
