"""Whatever breaks, nothing is deleted, no other app is held up, and work resumes."""

import json
import shutil
import socket
import threading

import pytest

from support.case import Case
from support.cluster import running_cluster
from support.manifests import CASCADE, automated, config, crd, deployment, job, resource, secret
from support.waiting import eventually, stays

EAGER = automated(prune=True, selfHeal=True, allowEmpty=True)
ALL_VERBS = {"verbs": ["*"]}


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"app/all.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n\tname: a\n"}, "app/all.yaml:4"),
        ({"app/all.yaml": "apiVersion: v1\nmetadata: {name: a}\n"}, "app/all.yaml:1"),
        ({"app/all.yaml": None, "elsewhere/x": ""}, "no such folder"),
    ],
    ids=["syntax", "no kind", "no folder"],
)
def test_a_broken_commit_deletes_nothing_and_the_fix_is_applied(case, files, named):
    app = case.deploy(config("a"), syncPolicy=EAGER)
    case.repo.commit(files)
    app.refresh()
    assert named in app.conditions()["ComparisonError"]
    assert app.read("status.sync.status") == "Unknown" and case.names("ConfigMap") == {"a"}
    revision = case.commit(config("a", "2"))
    app.refresh()
    app.reaches(revision=revision)


def test_after_a_git_outage_work_resumes_unasked(case):
    app = case.deploy(config("a"), syncPolicy=EAGER)
    case.git.failing[case.name] = 503
    revision = case.commit(config("a", "2"))
    app.refresh()
    assert "503" in app.conditions()["ComparisonError"]
    assert app.read("status.health.status") == "Healthy" and case.live("ConfigMap", "a", "data.key") == "1"
    del case.git.failing[case.name]
    app.reaches(revision=revision)


def test_a_wiped_cache_is_rebuilt(own, launch):
    server = launch(own)
    app = own.deploy(config("a"), syncPolicy=EAGER)
    shutil.rmtree(server.home / ".cache")
    app.refresh("hard")
    app.reaches()
    shutil.rmtree(server.home / ".cache", ignore_errors=True)
    revision = own.commit(config("a", "2"))
    app.refresh()
    app.reaches(revision=revision)


def test_stalled_repositories_hold_up_no_other_app(case):
    gate = threading.Event()
    try:
        for index in range(30):
            repo = case.git.new_repo(f"{case.name}-stalled{index}")
            case.git.stalled[f"{case.name}-stalled{index}"] = gate
            case.create(f"-stalled{index}", source={"repoURL": repo.url})
        case.deploy(config("a"), syncPolicy=automated())
        assert case.app("-stalled0").read("status") is None
    finally:
        gate.set()
        for index in range(30):
            case.app(f"-stalled{index}").delete()


def test_an_admission_webhook_that_hangs_holds_up_no_other_app(case):
    with socket.create_server(("127.0.0.1", 0), backlog=200) as silent:
        hook = {
            "name": "slow.example.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}/"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": case.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
        }
        case.cluster.apply(
            resource(
                "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", case.name, {"webhooks": [hook]}
            )
        )
        case.repo.commit(
            {f"slow{app}/all.yaml": [secret(f"s{app}-{index}") for index in range(20)] for app in range(3)}
        )
        slow = [case.create(f"-slow{app}", path=f"slow{app}") for app in range(3)]
        for app in slow:
            app.reaches("OutOfSync", None)
            app.start_sync()
        case.deploy(config("a"))
        assert [app.read("status.operationState.phase") for app in slow] == ["Running"] * 3
    assert "slow.example.test" in slow[0].finished()["message"]


def test_a_sync_resumes_after_kill_9_without_repeating_its_hook(own, launch):
    first = launch(own)
    own.commit(job("migrate-", "hang", hook="PreSync"), job("named", "hang", hook="PreSync"), config("a"))
    app = own.create(syncPolicy=automated())
    for name in ("migrate", "named"):
        own.pod_of(name)
    hooks = {name: own.live("Job", name) for name in own.names("Job")}
    first.kill()
    for name in ("migrate", "named"):
        own.release(name, "Succeeded")
    own.git.failing[own.name] = 503
    launch(own)
    app.waits_for("503")
    del own.git.failing[own.name]
    assert app.finished()["phase"] == "Succeeded"
    assert {name: own.live("Job", name) for name in own.names("Job")} == hooks


def test_a_restart_writes_to_no_managed_object(own, launch):
    first = launch(own)
    app = own.deploy(
        deployment("web", container={"resources": {"limits": {"cpu": 1}}}), secret("login", a="b"), syncPolicy=EAGER
    )
    app.reaches()
    first.kill()
    before = own.live("Deployment", "web", "metadata.resourceVersion"), app.read("status.operationState")
    launch(own)
    app.refresh()
    assert app.read("status.sync.status") == "Synced"
    assert (own.live("Deployment", "web", "metadata.resourceVersion"), app.read("status.operationState")) == before


def test_an_api_server_restart_deletes_nothing_and_work_resumes(git, launch, tmp_path):
    (tmp_path / "cluster").mkdir()
    with running_cluster(tmp_path / "cluster") as cluster:
        cluster.install("argocd")
        case = Case(cluster, git, "restarted", "argocd", tmp_path)
        server = launch(case)
        app = case.deploy(config("a"), config("b"), syncPolicy=EAGER)
        before = case.live("ConfigMap", "b")
        cluster.plane.stop("kube-apiserver")
        eventually(lambda: server.request("GET", "/readyz")[0] == 503, "the server says that it is not ready")
        assert server.request("GET", "/healthz")[0] == 200
        cluster.run(cluster.plane.start_api())
        case.edit("ConfigMap", "a", {"data": {"key": "edited"}})
        eventually(lambda: case.live("ConfigMap", "a", "data.key") == "1", "drift is seen and healed again")
        app.reaches()
        assert case.live("ConfigMap", "b") == before
        eventually(lambda: server.request("GET", "/readyz")[0] == 200, "the server is ready again")
        server.kill()


def test_a_forbidden_kind_makes_only_its_own_apps_unknown_until_it_is_granted(own, launch, tmp_path):
    rules = [
        {"apiGroups": ["argoproj.io"], "resources": ["*"], **ALL_VERBS},
        {"apiGroups": [""], "resources": ["configmaps", "events"], **ALL_VERBS},
    ]
    token = own.cluster.token_for(own.name, rules)
    launch(own, own.cluster.write_kubeconfig(tmp_path / "limited", {"token": token}))
    own.repo.commit({"web/all.yaml": deployment("web")})
    web = own.create("-web", path="web", syncPolicy=automated())
    assert "deployments" in web.condition("ComparisonError")
    web.reaches("Unknown", "Unknown")
    own.deploy(config("a"))
    own.cluster.grant(
        own.name,
        f"system:serviceaccount:default:{own.name}",
        [*rules, {"apiGroups": ["apps"], "resources": ["*"], **ALL_VERBS}],
    )
    web.reaches()


def test_a_secret_value_appears_in_no_status_event_or_log(own, launch):
    server = launch(own)
    app = own.deploy(secret("login", password="hunter2-old"))
    own.commit(
        secret("login", password=424242424242),
        resource("v1", "Secret", "raw", {"data": {"token": "not base64 hunter2!"}}),
    )
    assert app.sync()["phase"] == "Failed"
    own.repo.commit(
        {"app/all.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  password: *hunter2\n"}
    )
    app.refresh()
    assert "app/all.yaml:5" in app.conditions()["ComparisonError"]
    events = own.cluster.path("v1", "Event", own.control_namespace)

    def is_clean():
        seen = json.dumps([own.cluster.get(app.path), own.cluster.get(events)]) + server.log
        return "hunter2" not in seen and "424242424242" not in seen

    stays(is_clean, "no value shows", 0.5)


def test_an_absurdly_deep_status_stops_nothing(case):
    group = f"{case.name}.example.test"
    widget = resource(f"{group}/v1", "Widget", "w")
    app = case.deploy(crd(group, "Widget"), widget, syncPolicy=automated(selfHeal=True))
    deep = '{"status":' + '{"a":' * 300 + "1" + "}" * 301
    case.cluster.kubectl("-n", case.namespace, "patch", f"widgets.{group}", "w", "--type=merge", "-p", deep)
    app.refresh("hard")
    app.reaches()


def test_a_broken_aggregated_api_or_conversion_webhook_stops_only_the_apps_that_need_it(git, launch, tmp_path):
    (tmp_path / "cluster").mkdir()
    with running_cluster(tmp_path / "cluster") as cluster:
        cluster.install("argocd")
        case = Case(cluster, git, "broken-apis", "argocd", tmp_path)
        definition = crd("example.test", "Widget")
        cluster.apply(definition)
        cluster.apply(resource("example.test/v1", "Widget", "old"), case.namespace)
        versions = definition["spec"]["versions"]
        versions.append(versions[0] | {"name": "v2", "storage": False})
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/convert"}}
        definition["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        cluster.apply(definition)
        spec = {
            "group": "metrics.example.test",
            "version": "v1",
            "groupPriorityMinimum": 9,
            "versionPriority": 9,
            "insecureSkipTLSVerify": True,
            "service": {"namespace": "default", "name": "absent"},
        }
        cluster.apply(resource("apiregistration.k8s.io/v1", "APIService", "v1.metrics.example.test", {"spec": spec}))
        server = launch(case)
        case.repo.commit({"widget/w.yaml": resource("example.test/v2", "Widget", "w")})
        needy = case.create("-widget", path="widget")
        app = case.deploy(config("a"), finalizers=[CASCADE])
        app.delete()
        app.goes()
        assert "Widget" in needy.condition("ComparisonError")
        server.kill()
