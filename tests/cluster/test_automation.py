"""Automated sync, self-heal, polling and app of apps."""

import time

from support.manifests import CASCADE, CHART, automated, config, deployment, job, service
from support.waiting import eventually, stays


def test_git_is_polled_and_a_commit_reaches_every_app_on_the_repository(own, launch):
    own.configure({"timeout.reconciliation": "1s", "timeout.reconciliation.jitter": "0s"})
    launch(own)
    own.repo.commit({"one/a.yaml": config("one"), "two/a.yaml": config("two")})
    one, two = (own.create(f"-{path}", path=path, syncPolicy=automated()) for path in ("one", "two"))
    one.reaches()
    two.reaches()
    revision = own.repo.commit({"one/a.yaml": config("one", "2")})
    one.reaches(revision=revision)
    two.reaches(revision=revision)
    assert own.live("ConfigMap", "one", "data.key") == "2"
    assert (len(one.read("status.history")), len(two.read("status.history"))) == (2, 1)


def test_a_change_of_parameters_syncs_without_a_commit(case):
    template = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {key: '{{ .Values.key }}{{ .Values.gone }}'}\n"
    )
    case.repo.commit(
        {"app/Chart.yaml": CHART, "app/values.yaml": "key: x\ngone: y-z", "app/templates/a.yaml": template}
    )
    app = case.create(syncPolicy=automated())
    app.reaches()
    patch = [{"op": "add", "path": "/spec/source/helm", "value": {"valuesObject": {"key": "new", "gone": None}}}]
    case.cluster.call("PATCH", app.path, patch, "application/json-patch+json")
    eventually(lambda: case.live("ConfigMap", "a", "data.key") == "new", "the new values are applied")
    app.finished()
    case.edit("ConfigMap", "a", {"data": {"key": "edited"}})
    stays(lambda: case.live("ConfigMap", "a", "data.key") == "edited", "the source counts as synced, null and all")


def test_a_hard_refresh_renders_again_and_a_normal_one_does_not(case):
    template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {key: x{{ randAlphaNum 16 }}}\n"
    case.repo.commit({"app/Chart.yaml": CHART, "app/templates/a.yaml": template})
    app = case.create()
    app.annotate("tiphys.io/freeze-random", "false")
    app.sync()
    case.repo.commit({"README.md": "unrelated"})
    app.refresh()
    assert app.read("status.sync.status") == "Synced"
    app.refresh("hard")
    assert app.read("status.sync.status") == "OutOfSync"


def test_automation_that_is_switched_off_does_nothing(case):
    case.commit(config("a"))
    app = case.create(syncPolicy=automated(enabled=False))
    app.reaches("OutOfSync", "Missing")
    stays(lambda: not case.names("ConfigMap"), "nothing is applied")


def test_without_prune_and_self_heal_strays_and_edits_stay(case):
    app = case.deploy(config("a"), config("b"), syncPolicy=automated())
    case.commit(config("a", "2"))
    app.refresh()
    app.finished()
    case.edit("ConfigMap", "a", {"data": {"key": "edited"}})
    stays(lambda: case.live("ConfigMap", "a", "data.key") == "edited" and case.live("ConfigMap", "b"), "both stay")


def test_everything_is_pruned_only_with_allow_empty(case):
    app = case.deploy(config("a"), syncPolicy=automated(prune=True))
    case.repo.commit({"app/all.yaml": "# nothing\n"})
    app.refresh()
    assert "allowEmpty" in app.condition("SyncError")
    assert case.names("ConfigMap") == {"a"}
    app.patch({"spec": {"syncPolicy": automated(allowEmpty=True)}})
    case.has("ConfigMap")
    app.reaches()


def test_self_heal_restores_edits_and_deletions_without_hooks_or_history(case):
    app = case.deploy(
        deployment("api", 2), config("a"), job("hook", hook="PreSync"), syncPolicy=automated(selfHeal=True)
    )
    hook = case.live("Job", "hook")
    case.edit("Deployment", "api", {"spec": {"replicas": 6}})
    case.cluster.call("DELETE", case.path("ConfigMap", "a"))
    eventually(
        lambda: case.live("Deployment", "api", "spec.replicas") == 2 and case.live("ConfigMap", "a"), "both heal"
    )
    app.finished()
    assert (case.live("Job", "hook"), len(app.read("status.history"))) == (hook, 1)


def test_a_fight_backs_off(case):
    app = case.deploy(config("a"), syncPolicy=automated(selfHeal=True))
    edits, deadline = 0, time.monotonic() + 5
    while time.monotonic() < deadline:
        if case.live("ConfigMap", "a", "data.key") == "1":
            case.edit("ConfigMap", "a", {"data": {"key": "theirs"}}, "operator")
            edits += 1
        time.sleep(0.02)
    assert edits <= 4  # heals are due after 0, 1, 3 and 7 s
    app.reaches()


def test_a_prune_that_is_refused_by_an_option_does_not_loop(case):
    app = case.deploy(
        config("a"), config("kept", sync_options="Prune=false"), syncPolicy=automated(prune=True, selfHeal=True)
    )
    revision = case.commit(config("a"))
    app.refresh()
    assert app.finished()["syncResult"]["revision"] == revision
    assert app.condition("RootCauseWarning").startswith("NeedsPrune")
    version = app.read("metadata.resourceVersion")
    stays(lambda: app.read("metadata.resourceVersion") == version, "no further sync starts")


def test_a_failed_commit_is_not_tried_again_and_the_next_one_is(case):
    case.commit(service("web", port=70000))
    app = case.create(syncPolicy=automated(selfHeal=True) | {"retry": {"limit": 0}})
    assert "70000" in app.condition("SyncError")
    started = app.read("status.operationState.startedAt")
    stays(lambda: app.read("status.operationState.startedAt") == started, "it is not tried again")
    revision = case.commit(service("web"))
    app.refresh()
    app.reaches(revision=revision)
    assert not app.conditions()


def test_a_root_app_creates_heals_and_prunes_its_children(case):
    policy = automated(prune=True, selfHeal=True)
    case.repo.commit({"one/a.yaml": config("one"), "two/a.yaml": config("two")})
    one, two = (
        case.application(f"-{path}", path=path, syncPolicy=policy, finalizers=[CASCADE]) for path in ("one", "two")
    )
    root = case.deploy(one, two, syncPolicy=policy)
    case.has("ConfigMap", "one", "two")
    case.app("-one").patch({"spec": {"source": {"targetRevision": "HEAD"}}})
    eventually(lambda: case.app("-one").read("spec.source.targetRevision") == "main", "the child's spec is healed")
    revision = case.commit(one)
    root.refresh()
    case.app("-two").goes()
    assert case.names("ConfigMap") == {"one"}
    root.reaches(revision=revision)


def test_with_generate_paths_a_commit_to_other_files_reverts_no_hotfix(case):
    app = case.deploy(config("a"), syncPolicy=automated())
    app.annotate("argocd.argoproj.io/manifest-generate-paths", ".")
    case.edit("ConfigMap", "a", {"data": {"key": "hotfix"}})
    revision = case.repo.commit({"README.md": ""})
    app.refresh()
    app.reaches("OutOfSync", revision=revision)
    assert len(app.read("status.history")) == 1
    revision = case.commit(config("a", "2"))
    app.refresh()
    app.reaches(revision=revision)
