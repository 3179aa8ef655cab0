"""A fix does not wait behind a stuck sync, and a sync that failed for an outside reason runs again by itself."""

from support import admission
from support.manifests import automated, config, crd, deployment, job, resource, service
from support.waiting import eventually, stays

ONCE = automated() | {"retry": {"limit": 0}}
SLOWLY = automated() | {"retry": {"limit": 5, "backoff": {"duration": "10m", "maxDuration": "10m"}}}


def stuck(case, *more):
    revision = case.commit(deployment("db", tag="hang"), config("late", sync_wave="1"), *more)
    app = case.create(syncPolicy=automated())
    app.waits_for("Deployment/db")
    return app, revision


def push(case, app, *documents):
    revision = case.commit(*documents)
    app.refresh()
    return revision


def test_a_fix_takes_over_from_a_waiting_sync_and_the_hooks_run_for_it(case):
    hook = job("migrate", hook="PreSync", hook_delete_policy="HookSucceeded")
    app, broken = stuck(case, hook)
    fixed = push(
        case,
        app,
        deployment("db", tag="2"),
        config("late", sync_wave="1"),
        job("migrate", "2", hook="PreSync", hook_delete_policy="HookSucceeded"),
    )
    result = app.finished()
    assert (result["phase"], result["syncResult"]["revision"]) == ("Succeeded", fixed)
    assert result["operation"]["info"] == [{"name": "Supersedes", "value": broken[:7]}]
    assert [entry["revision"] for entry in app.read("status.history")] == [fixed]
    assert f"superseded by {fixed[:7]}" in case.tiphys("app", "logbook", app.name).stdout


def test_a_fix_takes_over_from_a_retrying_sync(case):
    case.commit(service("web", 70000))
    app = case.create(syncPolicy=SLOWLY)
    app.waits_for("Retrying")
    app.reaches(revision=push(case, app, service("web")))


def test_a_running_hook_is_left_to_finish_and_the_status_names_both_commits(case):
    first = case.commit(job("migrate", "hang", hook="PreSync"), config("a"), config("abandoned"))
    app = case.create(syncPolicy=automated())
    case.pod_of("migrate")
    uid = case.live("Job", "migrate")
    second = push(case, app, config("a", "2"))
    app.waits_for(f"(applying {first[:7]}; {second[:7]} is next)")
    stays(lambda: case.live("Job", "migrate") == uid and not case.names("ConfigMap"), "the hook runs on")
    case.release("migrate", "Succeeded")
    app.reaches(revision=second)
    assert case.names("ConfigMap") == {"a"} and not case.live("Job", "migrate", "metadata.finalizers")


def test_neither_a_commit_to_other_files_nor_any_with_the_switch_off_supersedes(case):
    app, first = stuck(case)
    case.repo.commit({"README.md": "unrelated"})
    app.refresh()
    app.annotate("tiphys.io/supersede", "false")
    second = push(case, app, deployment("db", tag="2"))
    app.waits_for(f"{second[:7]} is next")
    stays(lambda: app.read("status.operationState.syncResult.revision") == first, "the first sync goes on")


def test_a_sync_by_hand_is_not_superseded_and_does_not_prune_what_a_revert_restored(case):
    guarded = config("b", sync_options="Prune=confirm")
    app = case.deploy(config("a"), guarded)
    case.commit(config("a"))
    app.start_sync(prune=True)
    app.waits_for("deletion-approved")
    push(case, app, config("a"), guarded)
    assert "declares it again" in str(app.finished()) and case.names("ConfigMap") == {"a", "b"}


def test_a_sync_runs_again_once_the_webhook_is_back_without_waiting_for_its_retry(case):
    registered = admission.register(case, {"service": {"namespace": case.namespace, "name": "guard"}})
    eventually(lambda: admission.try_config(case) is None, "the webhook is in force")
    case.commit(config("a"))
    app = case.create(syncPolicy=SLOWLY)
    app.waits_for("Retrying")
    case.cluster.call("DELETE", registered)
    app.reaches()


def test_a_sync_that_gave_up_runs_again_once_its_crd_is_installed_unless_switched_off(case):
    group = f"{case.name}.example.test"
    case.repo.commit({f"{name}/w.yaml": resource(f"{group}/v1", "Widget", name) for name in ("app", "off")})
    app, off = case.create(syncPolicy=ONCE), case.create("-off", path="off", syncPolicy=ONCE)
    off.annotate("tiphys.io/retry-when-fixed", "false")
    assert app.finished()["phase"] == off.finished()["phase"] == "Failed"
    case.cluster.apply(crd(group, "Widget"))
    app.reaches()
    stays(lambda: off.read("status.sync.status") == "OutOfSync", "the other waits for a commit", 3)


def test_a_hook_that_failed_is_not_run_again_unasked(case):
    case.commit(job("migrate", "fail", hook="PreSync"), config("a"))
    app = case.create(syncPolicy=ONCE)
    result = app.finished()
    stays(lambda: app.read("status.operationState") == result, "no new sync starts", 4)


def test_a_hotfix_that_makes_a_failed_wave_healthy_is_not_undone_by_a_retry(case):
    broken = deployment("db", tag="hang")
    broken["spec"]["progressDeadlineSeconds"] = 2
    case.commit(broken, config("late", sync_wave="1"))
    app = case.create(syncPolicy=ONCE)
    result = app.finished()
    case.cluster.kubectl("-n", case.namespace, "set", "image", "deployment/db", "main=example.test/app:good")
    app.reaches("OutOfSync")
    stays(lambda: app.read("status.operationState") == result, "no new sync starts", 4)


def test_a_git_outage_does_not_let_an_older_sync_prune_what_a_newer_commit_declares(case):
    app = case.deploy(config("a"), config("b"), syncPolicy=automated(prune=True))
    uid = case.live("ConfigMap", "b")
    case.commit(config("a"), job("migrate", tag="hang", hook="PreSync"))
    app.refresh()
    app.waits_for("hook")
    case.commit(config("a"), config("b"))
    app.refresh()
    case.git.failing[case.name] = 500
    app.refresh()
    app.condition("ComparisonError")
    case.release("migrate", "Succeeded")
    app.finished()
    assert case.live("ConfigMap", "b") == uid and not case.live("ConfigMap", "b", "metadata.deletionTimestamp")
