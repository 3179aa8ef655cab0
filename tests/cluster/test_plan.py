"""`tiphys plan`, and what `tiphys app delete` shows first."""

import json

from support.manifests import (
    CASCADE,
    automated,
    claim,
    config,
    deployment,
    env,
    job,
    namespace,
    options,
    secret,
    service,
)


def propose(case, files):
    case.repo.git("checkout", "-q", "-b", "proposal")
    case.repo.commit(files)
    case.repo.git("checkout", "-q", "main")


def planned(case, app, *flags, code=1):
    return json.loads(case.tiphys("plan", app.name, "-o", "json", *flags, code=code).stdout)


def actions(plan):
    return [(change["resource"]["name"], change["action"]) for change in plan["changes"]]


def test_it_lists_each_write_in_order_with_its_fields_and_writes_nothing(case):
    app = case.deploy(
        config("a"),
        config("same"),
        config("old"),
        job("once"),
        secret("db", password="first-1234"),
        syncPolicy=options("CreateNamespace=true"),
    )
    app.reaches()
    assert planned(case, app, code=0)["changes"] == []
    proposed = [
        config("late", sync_wave="1"),
        *(config("a", "```\n@someone | <b>"), config("same"), secret("db", password="second-5678")),
        *(job("once", "2", sync_options="Force=true"), job("migrate", hook="PreSync")),
    ]
    propose(case, {"app/all.yaml": proposed})
    version = app.read("metadata.resourceVersion")
    plan = planned(case, app, "--revision", "proposal")
    assert actions(plan) == [
        ("a", "update"),
        ("db", "update"),
        ("once", "replace"),
        ("late", "create"),
        ("old", "prune"),
    ]
    assert {change["verdict"] for change in plan["changes"] + plan["hooks"]} == {"accepted"}
    assert plan["changes"][0]["fields"][0]["live"] == "1"
    text, markdown = (
        case.tiphys("plan", app.name, "--revision=proposal", "-o", form, code=1).stdout for form in ("wide", "markdown")
    )
    assert "> hook Job" in text.splitlines()[1] and "-key: '1'" in text.replace('"', "'")
    assert f"| prune | `ConfigMap {case.namespace}/old` |" in markdown and "\n````diff\n" in markdown
    assert not any(value in f"{plan}{text}{markdown}" for value in ("first-1", "second-5", "Zmlyc3Qt", "c2Vjb25kLT"))
    assert (case.names("ConfigMap"), app.read("metadata.resourceVersion")) == ({"a", "same", "old"}, version)


def test_it_exits_2_with_the_server_s_verdict_or_the_render_error(case):
    app = case.deploy(deployment("web"))
    case.commit(deployment("web", label="other"), service("web", 70000))
    assert [change["verdict"] for change in planned(case, app, code=2)["changes"]] == ["refused", "refused"]
    case.repo.commit({"app/all.yaml": "kind: [\n"})
    assert "app/all.yaml:1" in case.tiphys("plan", app.name, code=2).stdout


def test_local_files_may_be_the_checkout_the_app_s_folder_or_a_copy_of_it(case):
    base = {"base/kustomization.yaml": "resources: [a.yaml]\n", "base/a.yaml": config("a")}
    case.repo.commit(base | {"app/kustomization.yaml": "resources: [../base]\n"})
    app = case.create()
    app.sync()
    (case.repo.folder / "base/a.yaml").write_text(json.dumps(config("a", "uncommitted")))
    for folder in (case.repo.folder, case.repo.folder / "app"):
        assert actions(planned(case, app, "--local", folder)) == [("a", "update")]
    (copy := case.home / "copy").mkdir()
    (copy / "b.yaml").write_text(json.dumps(config("b")))
    assert actions(planned(case, app, "--local", copy)) == [("b", "create"), ("a", "prune")]
    (copy / "link.yaml").symlink_to(case.repo.folder / "base/a.yaml")
    assert "outside the repository" in planned(case, app, "--local", copy, code=2)["errors"][0]


def test_it_shows_the_effect_on_child_apps(case):
    def child(name):
        return case.application(f"-{name}", path=name, syncPolicy=automated(), finalizers=[CASCADE])

    case.repo.commit({"kept/all.yaml": config("kept"), "gone/all.yaml": [claim("data"), config("moving")]})
    root = case.deploy(child("kept"), child("gone"), syncPolicy=automated(prune=True))
    for name in ("-kept", "-gone"):
        case.app(name).reaches()
    propose(
        case,
        {
            "app/all.yaml": [child("kept"), child("new")],
            "kept/all.yaml": config("kept", "2"),
            "new/all.yaml": config("moving"),
        },
    )
    plan = planned(case, root, "--revision", "proposal")
    assert actions(plan) == [(f"{case.name}-new", "create"), (f"{case.name}-gone", "prune")]
    assert ([key["name"] for key in plan["changes"][1]["takesAlong"]], plan["changes"][1]["held"]) == (["data"], True)
    assert [actions(below) for below in plan["children"]] == [[("kept", "update")], [("moving", "update")]]


def test_delete_shows_the_whole_tree_and_without_a_terminal_needs_yes(case):
    case.repo.commit({"with/all.yaml": config("goes"), "without/all.yaml": config("stays")})
    children = [
        case.application(f"-{name}", path=name, syncPolicy=automated(), finalizers=finalizers)
        for name, finalizers in (("with", [CASCADE]), ("without", []))
    ]
    root = case.deploy(*children, config("kept", sync_options="Delete=false"))
    for name in ("-with", "-without"):
        case.app(name).reaches()
    refused = case.tiphys("app", "delete", root.name, code=20)
    rows = {
        line.partition("ConfigMap/")[2].split()[0]: line for line in refused.stdout.splitlines() if "ConfigMap/" in line
    }
    assert "--yes" in refused.stderr and not root.read("metadata.deletionTimestamp")
    assert (
        "deleted" in rows["goes"] and "has no resources finalizer" in rows["stays"] and "Delete=false" in rows["kept"]
    )
    root.annotate("tiphys.io/confirm-delete", "false")
    case.tiphys("app", "delete", root.name, "--wait")
    assert case.names("ConfigMap") == {"stays", "kept"}


def test_a_child_is_not_refused_for_a_namespace_that_its_parent_brings(case):
    root = case.deploy(config("a"))
    child = case.application("-child", path="child", destination={"name": "in-cluster", "namespace": f"{case.name}-x"})
    propose(case, {"app/all.yaml": [config("a"), namespace(f"{case.name}-x"), child], "child/all.yaml": config("b")})
    assert planned(case, root, "--revision", "proposal")["children"][0]["changes"][0]["verdict"] == "not checked"


def test_a_hotfix_by_kubectl_apply_is_adopted_but_not_a_secret_s_value_in_it(case):
    login = secret("db", password="pasted-1234")
    app = case.deploy(login, config("a"), deployment("web"))
    edited = deployment("web", 7, container=env(URL="db://pasted-1234/x"))
    case.cluster.kubectl("-n", case.namespace, "apply", "-f", "-", stdin=json.dumps(edited))
    case.edit("ConfigMap", "a", {"data": {"key": "x-pasted-1234"}})
    adopted = case.tiphys("app", "adopt", app.name, "--patch")
    assert '+  "replicas": 7' in adopted.stdout and "holds a secret" in adopted.stderr
    assert "pasted" not in f"{adopted.stdout}{adopted.stderr}{planned(case, app)}{case.why(app)}"
