"""Writes that the API server refused in the last sync, or would refuse in the next."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tiphys.engine.explain.admission import admission_denied, denier_in, webhook_down
from tiphys.engine.explain.immutable import immutable_field, is_immutable
from tiphys.engine.explain.permissions import forbidden, is_permission_error
from tiphys.engine.explain.phrases import at, kubectl, lines, listed, tiphys
from tiphys.engine.explain.questions import DefinitionsInGit, DryRun, Listing
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.progress import REFUSED
from tiphys.engine.project_rules import NOT_PERMITTED
from tiphys.model.finding import ERROR, Finding
from tiphys.model.objects import CRD, ApiKind, ResourceKey, dig, maps_at
from tiphys.model.paths import parse_field

_FIELD = re.compile(
    r"([a-z][\w.\[\]/-]*): (?:(?:Invalid|Required|Unsupported|Duplicate) value|Not found|Too \w+|Forbidden)"
    r"|Go struct field \w*\.([\w.]+) of type"
)
_NO_NAMESPACE = re.compile(r'namespaces "([^"]+)" not found')
_OWN_GROUPS = tuple(
    f"{name}.k8s.io"
    for name in ("networking", "rbac.authorization", "apiextensions", "admissionregistration", "storage", "scheduling")
)
_NOT_SERVED = ("does not serve", "could not find", "no matches for kind")


def refusal_findings(snapshot: Snapshot) -> Iterator[Finding]:
    yield from _missing_definitions(snapshot)
    yield from _outside_the_project(snapshot)
    refusals = {key: said for key, said in _refusals(snapshot) if NOT_PERMITTED not in said}
    if denied := {key: said for key, said in refusals.items() if is_permission_error(said)}:
        yield forbidden(snapshot, denied)
    alike: defaultdict[object, list[ResourceKey]] = defaultdict(list)
    for key in (key for key in refusals if key not in denied):
        alike[_cause(key, refusals[key])].append(key)
    for keys in alike.values():
        yield _with_outlook(snapshot, _classified(snapshot, keys, refusals[keys[0]]))


def deletion_refusals(snapshot: Snapshot) -> Iterator[Finding]:
    app = snapshot.app
    for message in (str(row.get("message")) for row in app.conditions if row.get("type") == "DeletionError"):
        if is_permission_error(message):
            yield forbidden(snapshot, {app.key: message})
        elif found := webhook_down(snapshot, [app.key], message) or admission_denied(snapshot, [app.key], message):
            yield replace(found, summary=f"The deletion of {app.name} is refused: {message}")


def _classified(snapshot: Snapshot, keys: Sequence[ResourceKey], message: str) -> Finding:
    key, state = keys[0], snapshot.states.get(keys[0])
    if "because it is being terminated" in message:
        namespace = ResourceKey("", "Namespace", "", key.namespace)
        fix = lines("Sync again once it has gone. To see what holds it:", kubectl("describe", namespace))
        summary = f"{namespace} is being deleted, so {listed(keys)} cannot be created."
        return Finding("Unhealthy", ERROR, namespace, summary, (message,), fix)
    if state and state.live and is_immutable(key, message):
        return immutable_field(snapshot, key, message)
    return (
        webhook_down(snapshot, keys, message)
        or admission_denied(snapshot, keys, message)
        or _invalid(snapshot, keys, message)
    )


def _refusals(snapshot: Snapshot) -> Iterator[tuple[ResourceKey, str]]:
    """Our own dry run knows best, except about the controller's permissions."""
    failure = snapshot.failure
    recorded = {
        result.key: result.message for result in (failure.results if failure else ()) if result.status == REFUSED
    }
    is_current = bool(failure and failure.is_current)
    for key, state in snapshot.states.items():
        said = recorded.pop(key, "") if state.is_compared else ""
        is_suspect = said or (state.verdict.refusal and not is_permission_error(state.verdict.refusal))
        is_shared = state.live and state.live.app not in ("", snapshot.app.name) and "shared resource" in said.lower()
        if not is_suspect or not state.differs or is_shared or state.kind in snapshot.comparison.unserved:
            continue
        fresh = snapshot.ask(DryRun(key)) if state.target else None
        if fresh and _NO_NAMESPACE.search(fresh) and not _NO_NAMESPACE.search(said):
            fresh = None  # the sync may bring the namespace
        if is_permission_error(said) or (said and not fresh and (is_current or fresh is None)):
            yield key, said
        elif fresh:
            yield key, fresh
    if is_current:
        yield from ((key, said) for key, said in recorded.items() if not any(text in said for text in _NOT_SERVED))


def _cause(key: ResourceKey, message: str) -> object:
    """Equal for refusals that one fix mends."""
    shared = re.search(
        r'failed calling webhook "[^"]+"|\S+ because it is being terminated', message
    ) or _NO_NAMESPACE.search(message)
    return shared[0] if shared else denier_in(message) or key


def _with_outlook(snapshot: Snapshot, finding: Finding) -> Finding:
    failure, app = snapshot.failure, snapshot.app
    if not failure or not any(result.key == finding.resource for result in failure.results):
        return replace(finding, evidence=(*finding.evidence, "This is from a dry run: the next sync would fail."))
    evidence = (*finding.evidence, f"The sync to {failure.revision} that began at {failure.started_at} failed on this.")
    if snapshot.answers.get(DryRun(finding.resource)) != "":
        return replace(finding, evidence=evidence)
    fix = lines("The cause seems to have gone. Sync again:", tiphys("app", "sync", app.name))
    return replace(finding, evidence=(*evidence, "A dry run made just now is accepted."), fix=fix)


def _invalid(snapshot: Snapshot, keys: Sequence[ResourceKey], message: str) -> Finding:
    key, app = keys[0], snapshot.app
    if absent := _NO_NAMESPACE.search(message):
        is_destination = absent[1] == app.destination_namespace
        option = tiphys("app", "set", app.name, "--sync-option", "CreateNamespace=true")
        fix = (
            lines("Have the sync create it:", option)
            if is_destination
            else f"Declare the Namespace {absent[1]} in Git."
        )
        summary = f"The namespace {absent[1]} does not exist, so {listed(keys)} cannot be created."
        return Finding("InvalidManifest", ERROR, key, summary, (message,), fix, snapshot.place(key))
    field = _FIELD.search(message)
    place = snapshot.place(key, parse_field(field[1] or field[2]) if field else ())
    reason = re.split(r" is invalid: |cannot be handled as a \w+: ", message, maxsplit=1)[-1]
    what = f"Correct {field[1] or field[2]}" if field else "Correct the manifest"
    fix = lines(
        f"{what} {at(place)} and push. To have the server check it:", tiphys("app", "sync", app.name, "--dry-run")
    )
    return Finding("InvalidManifest", ERROR, key, f"The API server refuses {key}: {reason}", (message,), fix, place)


def _outside_the_project(snapshot: Snapshot) -> Iterator[Finding]:
    comparison, failure, app = snapshot.comparison, snapshot.failure, snapshot.app
    targets = {target.key: target for target in (comparison.desired.forbidden if comparison.desired else ())}
    refused = (result.key for result in (failure.results if failure and failure.is_current else ()))
    if said := {key: text for key in (*targets, *refused) if (text := comparison.objection(key))}:
        key = next(iter(said))
        place = targets[key].origin if key in targets else None
        project = ResourceKey("argoproj.io", "AppProject", app.key.namespace, app.project)
        fix = lines(f"Remove or move it {at(place)}, or have the project's owner permit it:", kubectl("edit", project))
        yield Finding("AdmissionDenied", ERROR, key, f"{said[key]}.", tuple(said.values()), fix, place)


def _missing_definitions(snapshot: Snapshot) -> Iterator[Finding]:
    desired, failure = snapshot.comparison.desired, snapshot.failure
    refused = {result.key.group_kind for result in (failure.results if failure else ())}
    for kind in sorted(snapshot.comparison.unserved) if desired else ():
        assert desired
        users = [target for target in desired.resources + desired.hooks if target.kind == kind]
        is_awaited = kind.group_kind in desired.definitions or any(
            snapshot.app.spec.options.overridden_by(user.directives.options).enabled("SkipDryRunOnMissingResource")
            for user in users
        )
        if all(user.directives.skipped for user in users) or (is_awaited and kind.group_kind not in refused):
            continue
        place = snapshot.locate(users[0], ("apiVersion",))
        evidence, fix = _ways_to_serve(snapshot, kind, at(place))
        summary = f"The cluster does not know the kind {kind}, which {listed(user.key for user in users)} needs."
        uses = (f"{user.key} is declared at {user.origin}." for user in users[:5])
        yield Finding("MissingCRD", ERROR, users[0].key, summary, (*evidence, *uses), fix, place)


def _ways_to_serve(snapshot: Snapshot, kind: ApiKind, where: str) -> tuple[list[str], str]:
    if "." not in kind.group or kind.group in _OWN_GROUPS:
        evidence = [f"{kind.api_version} belongs to Kubernetes itself; this version may have been removed."]
        return evidence, f"Correct apiVersion or kind {where}. `kubectl api-resources` lists what the cluster serves."
    for body in snapshot.ask(Listing(CRD, fields=f"metadata.name={_plural(kind.kind)}.{kind.group}")) or ():
        served = listed(one["name"] for one in maps_at(body, "spec", "versions") if one.get("served"))
        evidence = [
            f"The CRD {body['metadata']['name']} is installed: {dig(body, 'spec', 'names', 'kind')} in {served}."
        ]
        return evidence, f"Use a version that is served {where}, or upgrade the CRD."
    if places := snapshot.ask(DefinitionsInGit(kind.group_kind)):
        evidence = [f"Its CRD is in Git at {listed(places)}, but is not installed."]
        return evidence, f"Sync the app that holds {places[0].file} first, or add that file to this app."
    evidence = [
        f"No CRD for {kind.kind} in {kind.group} is installed" + ("." if places is None else " or in the repository.")
    ]
    return evidence, f"Install the operator or CRD that provides {kind.group}, or correct apiVersion {where}."


def _plural(kind: str) -> str:
    name = kind.lower()
    return re.sub(r"(?<![aeiou])y$", "ie", name) + ("es" if name.endswith(("s", "x", "ch", "sh")) else "s")
