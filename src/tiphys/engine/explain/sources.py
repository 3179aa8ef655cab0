"""Findings about getting the manifests at all."""

import re
from collections.abc import Iterator

from tiphys.engine.explain.permissions import forbidden, is_permission_error
from tiphys.engine.explain.phrases import at, block, kubectl, lines, tiphys
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.model.errors import InvalidSpec, NotInRepository, RenderError, RepositoryUnavailable
from tiphys.model.finding import ERROR, WARNING, Finding
from tiphys.model.logins import SECRET_TYPE, is_ssh
from tiphys.model.manifest import Origin
from tiphys.model.objects import ResourceKey
from tiphys.model.packed import pack
from tiphys.model.source import repository_identity, short_revisions, sources_in
from tiphys.model.yaml_text import to_yaml

_NO_ENTRY = re.compile(r"credentials|authenticat|SSH key|HTTP 40[13]|status code: 40[13]|denied|401", re.IGNORECASE)
_NO_REPOSITORY = re.compile(
    r"cannot read the repository|failed to list refs|repository not|unable to resolve|has no branch|no such folder"
    r"|path does not exist|failed to fetch|dial tcp",
    re.IGNORECASE,
)
# Argo CD's words for trouble with the cluster, or with its own repository server.
_ELSEWHERE = re.compile(r"live state|cluster cache|code = Unavailable|:8081\b|redis", re.IGNORECASE)
_PLACE = re.compile(r"([^\s:]+\.\w+)(?::(\d+))?: ")
_BLOCKING = ("ComparisonError", "InvalidSpecError", "UnknownError")


def source_findings(snapshot: Snapshot) -> Iterator[Finding]:
    comparison, failure = snapshot.comparison, snapshot.comparison.failure
    if isinstance(failure, RepositoryUnavailable | NotInRepository):
        yield _unreachable(snapshot, str(failure))
    elif isinstance(failure, RenderError):
        yield _render_error(snapshot, str(failure), Origin(failure.file, failure.line) if failure.file else None)
    own = [found for found in comparison.conditions if found.type in _BLOCKING]
    for condition in own:
        if condition.message != str(failure) or isinstance(failure, InvalidSpec):
            yield _from_condition(snapshot, condition.type, condition.message)
    if not own:
        yield from _controller_s_errors(snapshot)
    for note in comparison.notes:
        if note.type == "UnknownFieldWarning":
            place = _place_in(note.message)
            summary, fix = f"{note.message.partition(': ')[2]}.", f"Correct its spelling or indentation {at(place)}."
            yield Finding("InvalidManifest", WARNING, snapshot.app.key, summary, (note.message,), fix, place)


def _controller_s_errors(snapshot: Snapshot) -> Iterator[Finding]:
    """What the controller meets and we do not: it has another identity, network and cache, and may be behind."""
    app = snapshot.app
    seen = short_revisions(app.section("status", "sync"))
    latest = short_revisions({"revisions": list(snapshot.comparison.revisions)})
    for row in (row for row in app.conditions if row.get("type") in _BLOCKING):
        message = str(row.get("message"))
        if seen and latest and seen != latest and _place_in(message):
            yield Finding(
                "NotSyncedYet",
                WARNING,
                app.key,
                f"The controller is still at the broken commit {seen}; the newer {latest} renders.",
                (f"At {seen}: {message}",),
                lines("Have it look at Git now:", tiphys("app", "get", app.name, "--refresh")),
            )
        else:
            yield _from_condition(snapshot, str(row.get("type")), message)


def _from_condition(snapshot: Snapshot, kind: str, message: str) -> Finding:
    app = snapshot.app
    if re.match(r"the cluster .+ is unavailable: ", message):
        return _cluster_down(snapshot, message)
    if is_permission_error(message):
        return forbidden(snapshot, {app.key: message})
    if _ELSEWHERE.search(message) and not _place_in(message):
        return _not_compared(snapshot, message)
    if kind != "InvalidSpecError" and (_NO_REPOSITORY.search(message) or _NO_ENTRY.search(message)):
        return _unreachable(snapshot, message)
    place = _place_in(message)
    if kind == "InvalidSpecError" or message.startswith("jqPathExpressions"):
        where = f"Correct it {at(place)}." if place else "Correct the Application, or the setting that is named:"
        fix = lines(where, "" if place else block(f"kubectl -n {app.key.namespace} edit application {app.key.name}"))
        return Finding("InvalidManifest", ERROR, app.key, f"It cannot be synced: {message}", (message,), fix, place)
    if place or re.search(r"manifest|helm|kustomize|jsonnet", message, re.IGNORECASE):
        return _render_error(snapshot, message, place)
    return _not_compared(snapshot, message)


def _cluster_down(snapshot: Snapshot, message: str) -> Finding:
    app, cluster = snapshot.app, snapshot.clusters.of(snapshot.app)
    is_login = re.search(r"401|credential|the Secret|certificate|forbidden", message)
    advice = "Mend its credentials" if is_login else "Check that it is up, and that its address is right"
    home = app.text("status", "controllerNamespace") or app.key.namespace
    edit = kubectl("edit", ResourceKey("", "Secret", home, cluster.secret)) if cluster and cluster.secret else ""
    evidence = (message, "Nothing is applied or pruned until it answers. Apps on other clusters go on.")
    fix = lines(f"{advice}. It is tried again every few seconds.", edit or tiphys("doctor"))
    return Finding("ClusterUnreachable", ERROR, app.key, f"T{message[1:]}", evidence, fix)


def _not_compared(snapshot: Snapshot, message: str) -> Finding:
    summary, fix = f"The controller cannot compare it: {message}", lines("Check the installation:", tiphys("doctor"))
    return Finding("Unhealthy", ERROR, snapshot.app.key, summary, (message,), fix)


def _render_error(snapshot: Snapshot, message: str, place: Origin | None) -> Finding:
    app, commit = snapshot.app, short_revisions({"revisions": list(snapshot.comparison.revisions)})
    evidence = (message, commit and f"The commit is {commit}.", "Nothing is applied or pruned until it renders.")
    fix = lines(f"Correct it {at(place)} and push. To check the result:", tiphys("app", "manifests", app.name))
    return Finding("RenderError", ERROR, app.key, f"The source does not render: {message}", evidence, fix, place)


def _unreachable(snapshot: Snapshot, message: str) -> Finding:
    app, sources = snapshot.app, sources_in(snapshot.app.section("spec"))
    position = max(range(len(sources)), key=lambda at: _likeness(sources[at], message), default=0)
    source, chosen = sources[position] if sources else {}, [f"--source-position={position + 1}"] * (len(sources) > 1)
    url, revision = str(source.get("repoURL")), source.get("targetRevision") or "HEAD"
    plain = message.replace(url, "")
    evidence = (message, f"The source is {url}, revision {revision}, {_content(source)}.")
    if re.search(r"no such folder|path does not exist", plain):
        summary = f"The path {source.get('path')} does not exist at the revision {revision}."
        fix = lines(
            "Restore the folder, or point the app at its new path:",
            tiphys("app", "set", app.name, "--path=PATH", *chosen),
        )
    elif re.search(r"has no |unable to resolve", plain) and "credentials" not in plain:
        summary = f"The revision or chart that the app asks for does not exist: {message}"
        fix = lines("Push it, or name one that exists:", tiphys("app", "set", app.name, "--revision=REVISION", *chosen))
    elif "host key" in plain.lower():
        summary = f"The SSH host key of {url} is not trusted."
        fix = lines(
            "Check the host's key with its owner, then add it to ssh_known_hosts:",
            block(f"kubectl -n {app.key.namespace} edit configmap argocd-ssh-known-hosts-cm"),
        )
    elif _NO_ENTRY.search(plain):
        summary = f"The credentials for {url} are missing or refused."
        fix = _new_login(message, url, app.key.namespace, source)
    else:
        summary = f"The repository {url} cannot be read."
        fix = lines("Check the address, and that its server is up. It is tried again by itself:", tiphys("doctor"))
    return Finding("RepoUnreachable", ERROR, app.key, summary, evidence, fix)


def _content(source: dict[str, object]) -> str:
    return f"chart {source['chart']}" if source.get("chart") else f"path {source.get('path') or '.'}"


def _likeness(source: dict[str, object], message: str) -> int:
    marks = (f"{source.get('targetRevision')}'", f"{source.get('path')}: ", str(source.get("repoURL")))
    return sum(mark in message for mark in marks)


def _new_login(message: str, url: str, namespace: str, source: dict[str, object]) -> str:
    login = {"sshPrivateKey": "KEY"} if is_ssh(url) else {"username": "USER", "password": "TOKEN"}
    if refused := re.search(r"in the Secret ([a-z0-9.-]*[a-z0-9])", message):
        patch = kubectl(
            "patch", ResourceKey("", "Secret", namespace, refused[1]), "-p", pack({"stringData": login}).decode()
        )
        return lines("Put working credentials in that Secret:", patch)
    plain = re.sub(r"(?<=://)[^/]*@", "", url) if url.startswith("http") else url
    name = re.sub(r"[^a-z0-9]+", "-", f"repo-{repository_identity(plain)}")[:200].strip("-")
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace, "labels": {SECRET_TYPE: "repository"}},
        "stringData": {"url": plain, "type": "helm" if source.get("chart") else "git", **login},
    }
    first = "Take the login out of repoURL, and put" if plain != url else "Put"
    return lines(f"{first} working credentials in its repository Secret, or in a new one:", block(to_yaml(secret)))


def _place_in(message: str) -> Origin | None:
    place = _PLACE.match(message)
    return Origin(place[1], int(place[2] or 0)) if place and not place[1].startswith("spec.") else None
