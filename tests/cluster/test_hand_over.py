"""An object that another app declares keeps its UID."""

import threading

import pytest

from support.app_sets import AppSet, listed
from support.manifests import CASCADE, automated, claim, config, job, namespace, with_metadata
from support.proxy import api_proxy
from support.pushes import push
from support.waiting import eventually, stays

PRUNING = automated(prune=True)


def owner(case, kind, name):
    return case.live(kind, name, "metadata.annotations")["argocd.argoproj.io/tracking-id"].partition(":")[0]


@pytest.mark.parametrize("taker", ["automated", "manual", "another address"])
def test_an_object_moves_between_apps_in_one_commit(case, taker):
    case.repo.commit({"one/all.yaml": [config("a"), config("moving"), claim("data")], "two/all.yaml": config("b")})
    source = {"repoURL": case.repo.url + "/" * (taker == "another address")}
    one = case.create("-one", path="one", syncPolicy=PRUNING)
    two = case.create("-two", path="two", source=source, syncPolicy={} if taker == "manual" else PRUNING)
    one.reaches()
    two.reaches(None, None, case.repo.git("rev-parse", "HEAD"))
    before = case.live("ConfigMap", "moving"), case.live("PersistentVolumeClaim", "data")
    revision = case.repo.commit(
        {"one/all.yaml": config("a"), "two/all.yaml": [config("b"), config("moving"), claim("data")]}
    )
    one.refresh()
    one.reaches(revision=revision)
    assert (case.live("ConfigMap", "moving"), case.live("PersistentVolumeClaim", "data")) == before
    assert owner(case, "ConfigMap", "moving") == owner(case, "PersistentVolumeClaim", "data") == two.name


def test_a_prune_waits_for_an_app_whose_own_address_of_the_repository_is_down(case):
    case.repo.commit({"one/all.yaml": [config("a"), config("moving")], "two/all.yaml": config("b")})
    one = case.create("-one", path="one", syncPolicy=PRUNING)
    two = case.create("-two", path="two", source={"repoURL": case.repo.url.removesuffix(".git")}, syncPolicy=PRUNING)
    for app in (one, two):
        app.reaches()
    before, case.git.failing[f"/{case.name}/"] = case.live("ConfigMap", "moving"), 503
    two.refresh()
    two.reaches("Unknown", None)
    revision = case.repo.commit({"one/all.yaml": config("a"), "two/all.yaml": [config("b"), config("moving")]})
    one.refresh()
    one.waits_for(f"until {two.name}")
    del case.git.failing[f"/{case.name}/"]
    two.refresh()
    one.reaches(revision=revision)
    assert case.live("ConfigMap", "moving") == before


def test_a_renamed_child_app_keeps_all_that_it_deployed(case):
    def child(suffix):
        return case.application(suffix, path="child", syncPolicy=PRUNING, finalizers=[CASCADE])

    case.repo.commit({"child/all.yaml": [claim("data"), *(config(f"c{number}") for number in range(12))]})
    root = case.deploy(child("-old"), syncPolicy=PRUNING)
    case.app("-old").reaches()
    before = case.live("ConfigMap", "c0"), case.live("PersistentVolumeClaim", "data")
    case.commit(child("-new"))
    root.refresh()
    case.app("-old").goes()
    case.app("-new").reaches()
    assert (case.live("ConfigMap", "c0"), case.live("PersistentVolumeClaim", "data")) == before


def test_an_object_moves_to_a_child_app_that_the_same_commit_adds(case):
    def child(name):
        return case.application(f"-{name}", path=name, syncPolicy=PRUNING)

    case.repo.commit({"one/all.yaml": [config("a"), config("moving")]})
    case.deploy(child("one"), syncPolicy=PRUNING)
    case.app("-one").reaches()
    before = case.live("ConfigMap", "moving")
    files = {
        "one/all.yaml": config("a"),
        "two/all.yaml": config("moving"),
        "app/all.yaml": [child("one"), child("two")],
    }
    revision = case.repo.commit(files)
    case.app("-one").refresh()
    case.app("-one").reaches(revision=revision)
    assert case.live("ConfigMap", "moving") == before


def behind(proxy, case, home):
    user = {"token": case.cluster.plane.access.token}
    return case.cluster.write_kubeconfig(home / "kubeconfig", user, server=proxy.url)


def in_folders(case):
    """For a set's template."""
    return {"source": {"repoURL": case.repo.url, "path": "apps/{{name}}"}, "syncPolicy": PRUNING}


@pytest.mark.parametrize("change", ["adds a child", "repoints a child", "extends a set"])
def test_a_prune_waits_for_what_a_parent_wrote_and_the_watch_has_not_brought(own, launch, tmp_path, change):
    def children(*folders):
        if change == "extends a set":
            made = AppSet(own).manifest(listed("one", *folders), app=in_folders(own))
            return [with_metadata(made, namespace=own.control_namespace)]
        paths = zip(("-one", "-two"), ("one", *folders), strict=False)
        return [own.application(name, path=f"apps/{path}", syncPolicy=PRUNING) for name, path in paths]

    with api_proxy(own.cluster) as proxy:
        server = launch(own, behind(proxy, own, tmp_path))
        own.repo.commit({"apps/one/all.yaml": [config("a"), config("moving")], "apps/old/all.yaml": config("b")})
        root = own.deploy(*children(*["old"] * (change == "repoints a child")), syncPolicy=PRUNING)
        before = eventually(lambda: own.live("ConfigMap", "moving"), "it is created")
        own.app("-one").finished()
        proxy.lagging = "/applicationsets" if change == "extends a set" else "/applications"
        files = {"apps/one/all.yaml": config("a"), "apps/two/all.yaml": [config("b"), config("moving")]}
        revision = own.repo.commit(files | {"app/all.yaml": children("two")})
        push(own, server)
        root.reaches(health=None, revision=revision)
        stays(lambda: own.live("ConfigMap", "moving") == before, "it is kept", seconds=2)
        proxy.lagging = ()
        own.app("-one").reaches(revision=revision)
        assert own.live("ConfigMap", "moving") == before and owner(own, "ConfigMap", "moving") == own.app("-two").name


def test_a_parent_waits_for_the_child_that_it_moves_an_object_to(own, launch, tmp_path):
    with api_proxy(own.cluster) as proxy:
        server = launch(own, behind(proxy, own, tmp_path))
        root = own.deploy(config("a"), config("moving"), syncPolicy=PRUNING)
        before, proxy.lagging = own.live("ConfigMap", "moving"), "/applications"
        child = own.application("-two", path="two", syncPolicy=PRUNING)
        revision = own.repo.commit({"app/all.yaml": [config("a"), child], "two/all.yaml": config("moving")})
        push(own, server)
        root.waits_for(f"until {own.name}-two")
        proxy.lagging = ()
        root.reaches(revision=revision)
        assert own.live("ConfigMap", "moving") == before


def test_a_child_on_another_repository_gets_its_time_however_late_it_comes(case):
    elsewhere = case.git.new_repo(f"{case.name}-elsewhere")
    elsewhere.commit({"two/all.yaml": config("moving")})
    case.repo.commit({"one/all.yaml": [config("a"), config("moving")]})
    one = case.application("-one", path="one", syncPolicy=PRUNING)
    root = case.deploy(one, syncPolicy=PRUNING)
    before = eventually(lambda: case.live("ConfigMap", "moving"), "it is created")
    two = case.application("-two", path="two", source={"repoURL": elsewhere.url})
    hook = job("migrate-", tag="hang", hook="PreSync")
    revision = case.repo.commit({"one/all.yaml": config("a"), "app/all.yaml": [one, two, hook]})
    root.refresh()
    case.app("-one").waits_for("waiting to prune")
    stays(lambda: case.live("ConfigMap", "moving") == before, "it is kept", seconds=5.5)
    case.git.stalled[f"{case.name}-elsewhere"] = answers = threading.Event()
    try:
        case.release("migrate", "Succeeded")
        eventually(case.app("-two").exists, "the child is made")
        stays(lambda: case.live("ConfigMap", "moving") == before, "it is kept", seconds=1.3)
    finally:
        answers.set()
    case.app("-one").reaches(revision=revision)
    assert case.live("ConfigMap", "moving") == before


def test_a_prune_waits_for_an_app_that_has_not_compared_its_new_source(case):
    slow = case.git.new_repo(f"{case.name}-slow")
    slow.commit({"two/all.yaml": config("moving")})
    case.repo.commit({"two/all.yaml": config("b")})
    one = case.deploy(config("a"), config("moving"))
    before, revision = case.live("ConfigMap", "moving"), case.commit(config("a"))
    two = case.create("-two", path="two")
    two.reaches("OutOfSync", None, revision)
    case.git.stalled[f"{case.name}-slow"] = answers = threading.Event()
    try:
        sources = [{"repoURL": repo.url, "path": "two"} for repo in (case.repo, slow)]
        two.patch({"spec": {"source": None, "sources": sources}})
        one.start_sync(prune=True)
        one.waits_for(f"until {two.name}")
    finally:
        answers.set()
    one.reaches(revision=revision)
    assert case.live("ConfigMap", "moving") == before


@pytest.mark.parametrize("replicas", [1, 2])
def test_an_object_moves_to_an_app_that_a_set_makes_from_the_same_commit(own, launch, replicas):
    servers = [launch(own) for _ in range(replicas)]
    own.repo.commit({"apps/one/all.yaml": [config("a"), config("moving")]})
    app_set, template = AppSet(own), in_folders(own)
    template["source"]["path"] = "{{path}}"
    app_set.apply(app_set.git(directories=[{"path": "apps/*"}]), name="{{path.basename}}", app=template).has("one")
    app_set.app("one").finished()
    before = own.live("ConfigMap", "moving")
    revision = own.repo.commit({"apps/one/all.yaml": config("a"), "apps/two/all.yaml": config("moving")})
    push(own, servers[0])
    app_set.app("one").reaches(revision=revision)
    assert own.live("ConfigMap", "moving") == before and owner(own, "ConfigMap", "moving") == app_set.app("two").name


@pytest.mark.parametrize("is_on", [True, False])
def test_deleting_one_of_two_apps_that_share_an_object(case, is_on):
    case.repo.commit({"two/all.yaml": config("shared")})
    one = case.deploy(config("shared"), config("own"), finalizers=[CASCADE])
    one.annotate("tiphys.io/hand-over", str(is_on))
    two = case.create("-two", path="two")
    two.reaches("OutOfSync")
    before = case.live("ConfigMap", "shared")
    shown = case.tiphys("app", "delete", one.name, "--yes", "--wait").stdout
    assert ("handed over" in shown, case.live("ConfigMap", "own")) == (is_on, None)
    assert case.live("ConfigMap", "shared") == (before if is_on else None)
    two.reaches("Synced" if is_on else "OutOfSync", None)


def test_what_both_apps_drop_is_pruned_and_a_broken_app_does_not_block_that(case):
    files = {f"{name}/all.yaml": [config(name), config("shared")] for name in ("app", "two")}
    case.repo.commit(files | {"bad/all.yaml": "kind: ["})
    apps = [case.create(f"-{name}", path=name, syncPolicy=PRUNING) for name in ("app", "two", "bad")]
    eventually(lambda: case.names("ConfigMap") == {"app", "two", "shared"}, "both have synced")
    case.repo.commit({f"{name}/all.yaml": config(name) for name in ("app", "two")})
    apps[0].refresh()
    case.has("ConfigMap", "app", "two")


def test_deleting_an_app_leaves_its_namespace_while_another_app_has_objects_in_it(case):
    case.repo.commit({"two/all.yaml": config("theirs")})
    one = case.deploy(namespace(case.namespace), config("own"), finalizers=[CASCADE])
    case.create("-two", path="two", syncPolicy=PRUNING).reaches()
    assert "has objects in it" in case.tiphys("app", "delete", one.name, "--yes", "--wait").stdout
    assert case.cluster.get(f"/api/v1/namespaces/{case.namespace}")["status"]["phase"] == "Active"
    assert case.names("ConfigMap") == {"theirs"}


def test_a_renamed_app_of_apps_hands_over_its_children(case):
    def child(suffix, path):
        return case.application(suffix, path=path, syncPolicy=PRUNING, finalizers=[CASCADE])

    case.repo.commit({"mid/all.yaml": child("-leaf", "leaf"), "leaf/all.yaml": claim("data")})
    root = case.deploy(child("-old", "mid"), syncPolicy=PRUNING)
    eventually(case.app("-leaf").exists, "the leaf is made")
    case.app("-leaf").reaches()
    before = case.app("-leaf").read("metadata.uid")
    case.commit(child("-new", "mid"))
    root.refresh()
    case.app("-old").goes()
    assert case.app("-leaf").read("metadata.uid") == before
