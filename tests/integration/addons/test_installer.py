"""Manifests and charts, against the real Helm, API server and controllers."""

import base64
import json
import os
import signal
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.addons import helm
from sandbox.commands import run, wait_for

from tests.integration.kubernetes.test_api import CA, free_port
from tests.lab.charts import HELM, definition, publish, workload, write_chart

PASSWORD = "plain-horse-battery"
# Of `kiln` and that password, as `htpasswd -B` writes it.
HTPASSWD = "$2b$04$jbdd/tIlNhMplsXy86NmvOksWceJl1QSXlnt7PGpk17dfISQpCe9S"
HOOK = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "hook", "annotations": {"helm.sh/hook": "post-install,post-upgrade"}},
    "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "hook:1"}]}}},
}


def thing(kind, name, api_version="v1", namespace=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


def test_a_chart_is_previewed_installed_left_alone_changed_and_removed_only_when_asked(site, repository):
    app = workload("app", image="app:{{ .Values.tag }}")
    app["spec"]["template"]["spec"]["containers"][0]["args"] = ["--login={{ .Values.word }}"]
    secret = thing("Secret", "login", stringData={"word": "{{ .Values.word }}"})
    repo = publish(repository, write_chart(site.folder / "app", app, secret))
    values = {"tag": 1, "word": PASSWORD, "cluster": "${kiln.name}", "port": "${kiln.api_port}"}
    labels = {"pod-security.kubernetes.io/enforce": "privileged"}
    site.charts["web"] = {"repo": repo, "chart": "app", "values": values, "namespace_labels": labels}

    preview = site.apply(check=True)
    assert "Deployment app: absent -> present" in preview
    assert site.admin.find(f"/api/v1/namespaces/{site.namespace}") is None
    assert site.status() == {"web": ("to install", None)}
    assert site.apply() == preview
    assert site.settings("web") == ("1.0.0", values | {"cluster": "lab", "port": 6443})
    assert site.admin.get(site.path("deployments", "app", "apis/apps/v1"))["status"]["availableReplicas"] == 1
    assert labels.items() <= site.admin.get(f"/api/v1/namespaces/{site.namespace}")["metadata"]["labels"].items()

    publish(repository, write_chart(site.folder / "app", app, secret, version="2.0.0"))
    repository.requests.clear()
    assert (site.apply(), site.revisions("web"), repository.requests) == ("", ["deployed"], [])
    assert site.status() == {"web": ("current", True)}

    values |= {"tag": 2, "word": "another-plain-word"}
    preview = site.apply(check=True)
    assert "containers[0].image: app:1 -> app:2" in preview and "Secret login: stringData.word" in preview
    assert "plain" not in preview and site.revisions("web") == ["deployed"]
    site.apply()
    assert site.settings("web")[0] == "1.0.0"
    site.charts["web"]["version"] = "2.0.0"
    site.apply()
    assert site.settings("web")[0] == "2.0.0"
    assert "plain" not in json.dumps(site.admin.get("/api/v1/namespaces/kube-system/configmaps/kiln-addons"))

    site.helm("rollback", "web", "1")
    assert site.status()["web"][0] == "to change" and site.apply() and site.settings("web")[0] == "2.0.0"

    site.charts["web"]["namespace"] = "elsewhere"
    with pytest.raises(KilnError, match=f"cluster_charts: web: it is installed in {site.namespace}"):
        site.apply()
    site.charts.clear()
    assert site.apply() == "" and site.status() == {"web": ("not in the inventory", True)}
    site.charts["web"] = {"state": "absent", "namespace": None}
    assert site.apply(check=True) and site.settings("web")
    assert site.apply() and site.settings("web") is None and site.apply() == ""


def test_five_unchanged_charts_cost_no_helm_and_a_local_one_follows_its_files(site):
    chart = write_chart(site.folder / "app")
    site.charts = {f"app-{number}": {"chart": chart} for number in range(5)}
    site.apply()

    started = time.process_time()
    assert site.apply(cluster_helm_binary="/bin/false") == ""
    assert time.process_time() - started < 0.5

    write_chart(site.folder / "app", version="1.0.1")
    assert site.apply(check=True).count("release: 1.0.1") == 5


def test_another_s_release_is_neither_changed_nor_removed_and_once_hands_over(site):
    chart = write_chart(site.folder / "app")
    site.helm("install", "theirs", chart, "--create-namespace")
    site.charts = {"first": {"chart": chart}}
    for entry in ({"chart": chart}, {"state": "absent"}):
        site.charts["theirs"] = entry
        with pytest.raises(KilnError, match=r"cluster_charts: theirs: .* that Kiln did not make"):
            site.apply()
    assert site.settings("first") is None

    site.charts = {name: {"chart": chart, "once": True} for name in ("theirs", "flux")}
    site.manifests["sync"] = {"once": True, "namespace": site.namespace, "content": thing("ConfigMap", "sync")}
    site.apply()
    assert site.revisions("theirs") == site.revisions("flux") == ["deployed"]
    site.helm("uninstall", "flux")
    assert site.admin.delete(site.path("configmaps", "sync"))
    site.charts["flux"]["values"] = {"new": True}
    assert site.apply() == "" and {state for state, _ in site.status().values()} == {"left to others"}


@pytest.mark.parametrize("stage", ["install", "upgrade"])
def test_a_helm_that_was_killed_in_its_hook_is_finished_by_the_next_run(site, stage):
    chart = write_chart(site.folder / "app", "{{ if .Values.hook }}\n" + json.dumps(HOOK) + "\n{{ end }}")
    site.charts["app"] = {"chart": chart}
    if stage == "upgrade":
        site.apply()
    noting = site.folder / "helm"
    noting.write_text(f'#!/bin/sh\necho $$ >{site.folder}/pid\nexec {HELM} "$@"\n')
    noting.chmod(0o755)

    def kill():
        wait_for(lambda: site.admin.find(site.path("jobs", "hook", "apis/batch/v1")), "the hook")
        os.kill(int((site.folder / "pid").read_text()), signal.SIGKILL)

    threading.Thread(target=kill).start()
    site.charts["app"]["values"] = {"hook": True}
    with pytest.raises(KilnError):
        site.apply(cluster_helm_binary=str(noting))
    assert site.revisions("app")[-1] == f"pending-{stage}"

    site.charts["app"]["values"] = {"hook": False}
    assert site.apply() and site.revisions("app")[-1] == "deployed" and site.apply() == ""


def test_a_wait_ends_in_the_pods_events_and_the_next_run_takes_it_up_without_a_revision(site, kubelet):
    kubelet.missing_images.add("late:1")
    site.charts["app"] = {"chart": write_chart(site.folder / "app", workload("late", image="late:1"))}
    for timeout in (8, 1):
        with pytest.raises(KilnError, match=r"(?s)late has 0 of 1 pods ready.*Pod late-\S+: Failed: Failed to pull"):
            site.apply(cluster_ready_timeout=timeout)
    assert site.status() == {"app": ("current", False)}

    kubelet.missing_images.clear()
    site.apply()
    assert site.status() == {"app": ("current", True)} and site.revisions("app") == ["deployed"]


@contextmanager
def late_webhook(port, is_due):
    """It labels what it is shown, and listens only from two seconds after `is_due`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            patch = base64.b64encode(b'[{"op": "add", "path": "/seen", "value": true}]').decode()
            response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": response}).encode())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    CA.issue("webhook", hosts=["127.0.0.1"]).load_into(context)
    servers = []

    def serve():
        wait_for(is_due, "the webhook's turn")
        time.sleep(2)
        servers.append(server := HTTPServer(("127.0.0.1", port), Handler))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.serve_forever(0.1)

    threading.Thread(target=serve, daemon=True).start()
    try:
        yield
    finally:
        for server in servers:
            server.shutdown()
            server.server_close()


@pytest.mark.parametrize("kind", ["Manifested", "Charted"])
def test_definitions_are_established_and_webhooks_answer_before_what_needs_them(site, kind):
    port, plural = free_port(), f"{kind.lower()}s"
    hook = {
        "name": "label.example.test",
        "clientConfig": {"url": f"https://127.0.0.1:{port}", "caBundle": base64.b64encode(CA.cert.encode()).decode()},
        "rules": [{"apiGroups": ["example.test"], "apiVersions": ["*"], "operations": ["*"], "resources": [plural]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    webhooks = thing("MutatingWebhookConfiguration", plural, "admissionregistration.k8s.io/v1", webhooks=[hook])
    own, crds = thing(f"Own{kind}", "own", "example.test/v1"), [definition(kind), definition(f"Own{kind}")]
    site.charts["operator"] = {"chart": write_chart(site.folder / "operator", webhooks, own, crds=crds)}
    pool = thing(kind, "pool", "example.test/v1", site.namespace)
    if kind == "Manifested":
        site.manifests["pool"] = pool
    else:
        site.charts["pool"] = {"chart": write_chart(site.folder / "pool", pool)}

    assert f"{kind} pool" in site.apply(check=True)
    with late_webhook(port, lambda: site.settings("operator")):
        site.apply()
        assert site.admin.get(site.path(plural, "pool", "apis/example.test/v1"))["seen"]
        assert site.revisions("pool" if kind == "Charted" else "operator") == ["deployed"]
        assert site.apply() == ""


def test_manifests_undo_edits_keep_others_fields_and_delete_only_what_they_made(site):
    theirs = site.path("configmaps", "theirs")
    site.admin.create("/api/v1/namespaces", {"metadata": {"name": site.namespace}})
    site.admin.create(site.path("configmaps"), {"metadata": {"name": "theirs"}, "data": {"a": "1"}})
    content = [
        thing("Widget", "first", "example.test/v1"),
        definition("Widget"),
        thing("Secret", "login", stringData={"word": PASSWORD}),
        thing("ConfigMap", "theirs", data={"b": "2"}),
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: odd}\ndata:\n  day: 2026-01-02\n  ports: 22:22\n  sign: =\n",
    ]
    site.manifests["mine"] = {"namespace": site.namespace, "content": content}

    assert "Widget first" in site.apply(check=True) and site.admin.get(theirs)["data"] == {"a": "1"}
    site.apply()
    odd = {"day": "2026-01-02", "ports": "22:22", "sign": "="}
    assert site.admin.get(site.path("configmaps", "odd"))["data"] == odd
    assert site.admin.get(theirs)["data"] == {"a": "1", "b": "2"} and site.apply() == ""

    site.admin.patch(site.path("secrets", "login"), {"stringData": {"word": "edited"}})
    assert site.apply(check=True).splitlines()[1:] == [
        "Secret login: data.word: (hidden)",
        "Secret login: data.word: (hidden, new)  # live",
    ]
    site.apply()
    assert base64.b64decode(site.admin.get(site.path("secrets", "login"))["data"]["word"]).decode() == PASSWORD

    moved = content.pop()
    del content[2]
    assert site.apply() == "" and site.admin.find(site.path("secrets", "login"))
    site.manifests = {"mine": {"state": "absent"}, "heir": {"namespace": site.namespace, "content": moved}}
    uid = site.admin.get(site.path("configmaps", "odd"))["metadata"]["uid"]
    assert "Secret login: absent" in site.apply()
    assert site.admin.get(theirs)["data"] == {"a": "1"} and not site.admin.find(site.path("secrets", "login"))
    assert site.admin.get(site.path("configmaps", "odd"))["metadata"]["uid"] == uid
    site.manifests["heir"] = {"state": "absent"}
    assert site.apply() and not site.admin.find(site.path("configmaps", "odd")) and site.apply() == ""


@pytest.mark.parametrize("check", [True, False])
def test_mistakes_are_named_at_once_and_quote_no_secret(site, check):
    failing = write_chart(site.folder / "app", '{{ fail (printf "cannot use %s" .Values.password) }}')
    cases = [
        ({}, {"x": thing("Deploymnet", "a", "apps/v1")}, "cluster_manifests: x: .* no kind Deploymnet in apps/v1"),
        ({}, {"x": thing("ConfigMap", "a", daat={})}, r"ConfigMap a: .*\.daat: field not declared"),
        ({}, {"x": thing("Secret", "a", stringData={"pin": 246813})}, r"stringData.pin.*\(hidden\)"),
        ({"x": {"chart": failing, "values": {"password": "hunter"}}}, {}, r"charts: x: .*cannot use \(hidden\)"),
        ({"x": {"chart": "a", "repo": f"http://127.0.0.1:{free_port()}"}}, {}, "gave no index.yaml; check repo"),
    ]
    for site.charts, site.manifests, message in cases:
        with pytest.raises(KilnError, match=message) as raised:
            site.apply(check=check)
        assert "246813" not in str(raised.value)


def test_a_chart_comes_from_a_registry_that_wants_a_password(site):
    address = f"127.0.0.1:{free_port()}"
    (site.folder / "htpasswd").write_text(f"kiln:{HTPASSWD}\n")
    config = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": address}}
    config["auth"] = {"htpasswd": {"realm": "lab", "path": str(site.folder / "htpasswd")}}
    (site.folder / "registry.yml").write_text(json.dumps(config))
    run(HELM, "package", write_chart(site.folder / "app"), "--destination", site.folder)
    login = {"username": "kiln", "password": PASSWORD}
    push = [HELM, "push", site.folder / "app-1.0.0.tgz", f"oci://{address}/charts", "--plain-http"]
    push += [f"--{name}={value}" for name, value in login.items()]
    with subprocess.Popen(["docker-registry", "serve", site.folder / "registry.yml"]) as registry:
        try:
            wait_for(lambda: subprocess.run(push, check=False).returncode == 0, "the registry")
            site.charts["whole"] = {"chart": f"oci://{address}/charts/app", "version": "1.0.0", "plain_http": True}
            with pytest.raises(KilnError, match="cluster_charts: whole: "):
                site.apply()
            site.charts["whole"] |= login
            site.charts["split"] = {"repo": f"oci://{address}/charts", "chart": "app", "plain_http": True, **login}
            site.apply()
        finally:
            registry.terminate()
    assert site.settings("whole") == site.settings("split") == ("1.0.0", {})


def test_helm_is_fetched_once_and_only_if_it_matches_its_checksum(repository, tmp_path, monkeypatch):
    (tmp_path / "linux-amd64").mkdir()
    (tmp_path / "linux-amd64/helm").write_text(f'#!/bin/sh\nexec {HELM} "$@"\n')
    name = f"helm-{helm.VERSION}-linux-amd64.tar.gz"
    run("tar", "-czf", repository.folder / name, "-C", tmp_path, "linux-amd64")
    checksum = run("sha256sum", name, cwd=repository.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    settings = {"cluster_helm_binary": None, "cluster_helm_release_url": repository.url("")}

    repository.add(f"{name}.sha256sum", f"{'0' * 64}  {name}\n")
    with pytest.raises(KilnError, match=r"Helm is needed.*cluster_helm_binary"):
        helm.Helm.find(settings)
    assert not (tmp_path / "cache").exists()
    repository.add(f"{name}.sha256sum", checksum)
    found = helm.Helm.find(settings)
    repository.requests.clear()
    assert (helm.Helm.find(settings), found.version, repository.requests) == (found, (4, 2), [])
