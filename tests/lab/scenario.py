"""The one scenario that runs both against the stand-ins and, with scripts/test --real, against the real thing."""

import json
from contextlib import contextmanager


def ready_nodes(project):
    """The address of each node that is Ready, by name."""
    nodes = json.loads(project.kubectl("get", "nodes", "--output=json"))["items"]
    return {
        node["metadata"]["name"]: node["status"]["addresses"][0]["address"]
        for node in nodes
        if any((state["type"], state["status"]) == ("Ready", "True") for state in node["status"]["conditions"])
    }


@contextmanager
def cluster(project, name, nodes):
    """Build a cluster with `nodes` Ready, let the caller look, run again to no change, and destroy it."""
    try:
        result = project.run(timeout=2400)
        assert f"{project.state}/kubeconfig" in result.output
        assert ready_nodes(project).keys() == set(nodes)
        yield
        assert project.run().changed == 0
    finally:
        project.run("destroy", confirm=name)
