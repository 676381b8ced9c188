"""Manifests, charts and the user's kubeconfig, as far as no cluster is needed."""

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.serialise import merge
from ansible_collections.kiln.cluster.plugins.plugin_utils.addons.wanted import in_order
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.addon_variables import FACTS
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.credentials import Authority
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.kubeconfig import converge_kubeconfig
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.user_kubeconfig import remove_context
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.registry import distributions
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.render import render
from sandbox.commands import run as execute

from tests.lab.charts import definition
from tests.lab.project import PROGRAMS, REPOSITORY
from tests.standins.kubernetes import pki
from tests.unit.k3s.runs import run_of

RECIPES = REPOSITORY / "examples/addons"
CHART = {"chart": "oci://registry.test/app"}


def thing(kind="ConfigMap", api_version="v1", **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", **metadata}}


def order_of(run):
    return [addon.name for addon in in_order(run.cluster, lambda: dict.fromkeys(FACTS, "1"))]


@pytest.mark.parametrize(
    ("second", "charts_first"),
    [
        (thing(namespace="kube-system"), False),
        (thing("Ingress", "networking.k8s.io/v1"), False),
        (thing("Widget", "example.test/v1"), False),
        ([thing("Namespace", name="app"), thing(namespace="app")], False),
        ({"namespace": "app", "content": thing()}, False),
        (thing(namespace="app"), True),
        (thing("Gateway", "gateway.networking.k8s.io/v1"), True),
    ],
)
def test_charts_go_before_the_first_manifest_that_may_need_them(tmp_path, second, charts_first):
    manifests = {"one": definition("Widget"), "two": second, "three": thing()}
    run = run_of(tmp_path, cluster_manifests=manifests, cluster_charts={"z": CHART | {"namespace": "app"}, "a": CHART})
    assert order_of(run) == ("one z a two three" if charts_first else "one two three z a").split()


def test_a_manifest_may_be_a_folder_of_large_files_and_lists(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/2.yml").write_text(yaml.safe_dump({"kind": "List", "items": [thing(name="b")]}))
    (tmp_path / "base/1.yaml").write_text("---\n" + "# comment\n" * 200_000 + "---\n" + yaml.safe_dump(thing()))
    (tmp_path / "base/README.md").write_text("no: manifest")
    (manifest,) = in_order(run_of(tmp_path, cluster_manifests={"base": "base"}).cluster, dict)
    assert [ref.name for ref in manifest.objects] == ["a", "b"]


@pytest.mark.parametrize(
    ("variable", "entry", "message"),
    [
        ("cluster_manifests", "https://example.test/a.yaml", "is a URL"),
        ("cluster_manifests", "nowhere.yaml", "there is no file"),
        ("cluster_manifests", None, "has no object"),
        ("cluster_manifests", {"kind": "ConfigMap"}, "is no Kubernetes object"),
        ("cluster_manifests", "a: [\nb: c\n", "is not valid YAML"),
        ("cluster_manifests", {"contnet": thing()}, "contnet is not an option"),
        ("cluster_manifests", thing(name="${kiln.nmae}"), "is no fact"),
        ("cluster_charts", CHART | {"values": {"a": "${kiln.vip}"}}, "set cluster_vip"),
        ("cluster_charts", {}, "has no chart"),
        ("cluster_charts", {"chart": "cilium"}, "add the repo"),
        ("cluster_charts", {"chart": "cilium/cilium"}, "there is no chart at"),
        ("cluster_charts", {"chart": "cilium/cilium", "repo": "https://a.test"}, "with no slash"),
        ("cluster_charts", {"chart": "./", "version": "1.0.0"}, "version means nothing"),
        ("cluster_charts", CHART | {"version": 1.10}, "write all three parts"),
        ("cluster_charts", CHART | {"values": "- a\n- b\n"}, "must be a map"),
        ("cluster_charts", CHART | {"username": "a"}, "both username and password"),
        ("cluster_charts", CHART | {"namespace_labels": {"a": "b"}}, "add the namespace"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(tmp_path, variable, entry, message):
    with pytest.raises(KilnError, match=rf"(?s){variable}: app: .*{message}"):
        run_of(tmp_path, **{variable: {"app": entry}})


@pytest.mark.parametrize("distribution", ["k3s", "talos"])
def test_the_recipes_go_together(tmp_path, distribution):
    variables = {"cluster_distribution": distribution, "vm_gateway": "10.0.0.1", "vm_image": None}
    for file in [RECIPES / "flux.yml", *(RECIPES / distribution).iterdir()]:
        variables = merge(variables, yaml.safe_load(file.read_text()))
    run, problems = run_of(tmp_path, **variables), Problems()
    assert order_of(run) == ["cilium", "flux", "longhorn", "metallb", "flux-sync", "address-pool"]

    distributions()[distribution].check(run.inventory, problems)
    files = "".join(render(run, [], problems)["server-1"].values())
    assert not problems.errors and not problems.warnings
    expected = {"k3s": ["open-iscsi", "servicelb", "disable-kube-proxy"], "talos": ["UserVolumeConfig", "rshared"]}
    assert [word for word in expected[distribution] if word not in files] == []


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"vm_extra_disks": {"a": {"size": 1, "mount": "/"}}}, "not a mount point"),
        ({"vm_extra_disks": {"a": {"size": 1, "mount": "/a/../b"}}}, "not a mount point"),
        ({"vm_extra_disks": {name: {"size": 1, "mount": "/srv"} for name in "ab"}}, "another disk's mount point"),
        ({"vm_extra_disks": {"a": {"size": 1, "mount": "/srv"}}, "cluster_distribution": "talos"}, "at /var/mnt/a"),
    ],
)
def test_a_mount_point_that_cannot_be_is_refused(tmp_path, variables, message):
    with pytest.raises(KilnError, match=f"vm_extra_disks: .*{message}"):
        run_of(tmp_path, vm_image=None, **variables)


@pytest.fixture
def merging(tmp_path):
    """A run, with a kubeconfig behind a link that has another cluster in it."""
    (tmp_path / "config").symlink_to("dotfile")
    kubectl("set-cluster", "work", "--server=https://work.test", file=tmp_path / "config")
    kubectl("set-context", "work", "--cluster=work", file=tmp_path / "config")
    run = run_of(tmp_path, cluster_kubeconfig_merge=str(tmp_path / "config"))
    run.state.create()
    return run


def kubectl(*arguments, file):
    return execute(PROGRAMS / "kubectl", "config", *arguments, "--kubeconfig", file).strip()


def converge(run, authority=pki.Authority.create("lab")):  # noqa: B008
    return converge_kubeconfig(run, Authority(authority.cert, authority.cert, authority.key), ["https://10.0.0.1:6443"])


def test_the_context_is_merged_renewed_and_removed_and_no_other_entry_changes(merging, tmp_path):
    file = tmp_path / "config"
    kubectl("use-context", "work", file=file)
    before = kubectl("view", "--raw", file=file)
    merging.check_mode = True
    assert converge(merging) and kubectl("view", "--raw", file=file) == before
    merging.check_mode = False

    assert converge(merging) and kubectl("current-context", file=file) == "work"
    kubectl("set-context", "lab", "--namespace=mine", file=file)
    assert not converge(merging)
    assert converge(merging, pki.Authority.create("renewed"))
    merged, own = (yaml.safe_load(each.read_text()) for each in (file, merging.state.path / "kubeconfig"))
    assert own["users"][0]["user"].items() <= merged["users"][0]["user"].items()
    assert merged["contexts"][0]["context"]["namespace"] == "mine"

    assert remove_context(merging) and not remove_context(merging)
    assert kubectl("view", "--raw", file=file) == before
    assert file.is_symlink() and not merging.failures and not list(tmp_path.glob("*.lock"))


@pytest.mark.parametrize("content", [None, "alias ls='ls -l'\n", "a: b\n", "clusters: [a]\n", "a: [\n"])
def test_another_cluster_of_the_name_and_a_file_that_is_no_kubeconfig_are_left_alone(merging, tmp_path, content):
    file = tmp_path / "config"
    kubectl("set-cluster", "lab", "--server=https://other.test", file=file)
    file.write_text(before := content or file.read_text())
    converge(merging)
    assert merging.failures[0].startswith(f"cluster_kubeconfig_merge: {file}: ")
    remove_context(merging)
    assert file.read_text() == before
