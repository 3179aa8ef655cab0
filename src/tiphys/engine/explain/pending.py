"""What Git asks for and no sync has brought about."""

from collections.abc import Iterator, Sequence

from tiphys.engine.changes import Change
from tiphys.engine.comparison import ResourceState
from tiphys.engine.edits import deleted_since_sync, edits_in, is_at_synced_commit
from tiphys.engine.explain.phrases import at, both_values, counted, kubectl, lines, listed, short_field, tiphys
from tiphys.engine.explain.questions import CommitsSince, OtherApps
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.marks import frozen_warning
from tiphys.engine.tracking import TRACKING_ID
from tiphys.model.finding import WARNING, Finding
from tiphys.model.holds import Holds
from tiphys.model.objects import ResourceKey
from tiphys.model.paths import field_name
from tiphys.model.pause import pause_at
from tiphys.model.source import revisions_in, short_revisions


def unsynced_findings(snapshot: Snapshot) -> Iterator[Finding]:
    comparison, app = snapshot.comparison, snapshot.app
    news = {state.key: _news(snapshot, state) for state in comparison.resources if state.target and state.differs}
    deleted = deleted_since_sync(comparison)
    pending = [
        one for one in map(snapshot.states.__getitem__, news) if news[one.key] or not (one.live or one.key in deleted)
    ]
    if not pending and not comparison.namespace_differs:
        return
    synced = app.history[-1] if app.history else None
    commits = snapshot.ask(CommitsSince(revisions_in(synced))) if synced else None
    evidence = [
        *(f"Not synced: {commit}" for commit in commits or ()),
        *(line for state in pending[:10] for line in _describe(state, news[state.key])),
        f"and {counted(len(pending) - 10, 'more resource')}" if len(pending) > 10 else "",
        "managedNamespaceMetadata has changed." if comparison.namespace_differs else "",
        *(str(row.get("message")) for row in app.conditions if row.get("type") == "SyncError"),
    ]
    if failure := snapshot.failure:
        evidence.append(f"The last sync, to {failure.revision}, failed: {failure.message}")
    first = pending[0].key if pending else app.key
    place = snapshot.place(first, news[first][0].path if news.get(first) else ())
    summary, fix = _why_not_yet(snapshot, short_revisions(synced))
    yield Finding("NotSyncedYet", WARNING, first, summary, tuple(evidence), fix, place)


def stray_findings(snapshot: Snapshot) -> Iterator[Finding]:
    app, holds = snapshot.app, Holds.of(snapshot.app)
    strays = [one for one in snapshot.comparison.resources if one.is_stray and one.makes_app_differ]
    strays = [one for one in strays if one.live and not one.live.deleting_since and not holds.waits(one.live, app)]
    if not strays or not snapshot.comparison.desired:
        return
    kept = [
        one.key for one in strays if app.spec.options.overridden_by(one.directives.options).value("Prune") == "false"
    ]
    keys = [state.key for state in strays]
    evidence = (
        *(
            f"{key} is tracked by {app.name}, and is not in Git{'; it has Prune=false' * (key in kept)}."
            for key in keys
        ),
        *(str(row.get("message")) for row in app.conditions if row.get("type") == "SyncError"),
    )
    ignore = "argocd.argoproj.io/compare-options=IgnoreExtraneous"
    fix = lines(
        "If it left Git by mistake, restore it there.",
        lines("To delete it:", tiphys("app", "sync", app.name, "--prune")) if kept != keys else "",
        lines("To keep it, and be Synced:", kubectl("annotate", kept[0], ignore)) if kept else "",
    )
    summary = f"Git no longer declares {listed(keys)}, which no sync has pruned."
    yield Finding("NeedsPrune", WARNING, keys[0], summary, evidence, fix)


def shared_findings(snapshot: Snapshot) -> Iterator[Finding]:
    app = snapshot.app
    owners = {
        one.key: one.live.app for one in snapshot.comparison.resources if one.live and one.target and one.is_compared
    }
    for other in sorted(set(owners.values()) - {"", app.name}):
        keys = [key for key, owner in owners.items() if owner == other]
        apps, place = snapshot.ask(OtherApps()), snapshot.place(keys[0])
        owner = next((one for one in apps or () if one.name == other), None)
        rows = {ResourceKey.from_row(row): row for row in owner.resources} if owner else {}
        is_contested = apps is None or any(key in rows and not rows[key].get("requiresPruning") for key in keys)
        if is_contested:
            summary = (
                f"{listed(keys)} is declared by both {app.name} and {other}, so each sync takes it from the other."
            )
            fix = f"Declare it in one app only: remove it {at(place)}, or from {other}."
        else:
            state = "no longer declares it" if owner else "does not exist"
            summary = f"{listed(keys)} is still marked as part of {other}, which {state}."
            fix = lines("Take it over:", tiphys("app", "sync", app.name))
        evidence = tuple(f"{key} is declared {at(snapshot.place(key))}, and is tracked by {other}." for key in keys)
        yield Finding("SharedResource", WARNING, keys[0], summary, evidence, fix, place)


def unstable_findings(snapshot: Snapshot) -> Iterator[Finding]:
    desired = snapshot.comparison.desired
    comparison, renew = snapshot.comparison, f"tiphys app sync {snapshot.app.name} --regenerate"
    kept = f"Tiphys keeps the live values until `{renew}`; Argo CD overwrites them." if comparison.is_frozen else ""
    outlook = (kept, frozen_warning(snapshot.app, comparison))
    for key, paths in desired.unstable.items() if desired else ():
        place = snapshot.place(key, paths[0])
        yield Finding(
            "UnstableRender",
            WARNING,
            key,
            f"{listed(map(short_field, paths))} of {key} comes out differently each time that one commit is rendered.",
            (*(f"{field_name(path)} differs between two renders." for path in paths), *outlook),
            f"The template {at(place)} uses a random or time function. Give it a fixed value, or an existing Secret;"
            " `lookup` is no way out, since charts are rendered without the cluster.",
            place,
        )


def _news(snapshot: Snapshot, state: ResourceState) -> list[Change]:
    desired = snapshot.comparison.desired
    if not desired or (state.live and state.live.app not in ("", snapshot.app.name)):
        return []
    explained = {
        *(change.path for change in edits_in(state, snapshot.comparison)),
        *desired.unstable.get(state.key, ()),
    }
    is_edited = bool(explained)
    news = (change for change in state.verdict.changes if change.path not in explained)
    return [change for change in news if not (is_edited and change.path[-1] == TRACKING_ID)]


def _describe(state: ResourceState, changes: Sequence[Change]) -> list[str]:
    return [f"{state.key}: {both_values(change)}" for change in changes[:3]] or [f"{state.key} does not exist yet."]


def _why_not_yet(snapshot: Snapshot, synced: str) -> tuple[str, str]:
    app, comparison = snapshot.app, snapshot.comparison
    latest = short_revisions({"revisions": list(comparison.revisions)})
    if not synced:
        news = f"The commit {latest} has never been synced"
    elif synced != latest:
        news = f"Git has moved from {synced} to {latest}"
    elif is_at_synced_commit(comparison):
        news = f"The commit {latest} no longer renders to what was synced"
    else:
        news = "The app's source has changed since its last sync"
    sync = lines("Look at the changes, then sync:", tiphys("plan", app.name), tiphys("app", "sync", app.name))
    if not app.spec.automated:
        return f"{news}, and {app.name} syncs only by hand.", sync
    if pause := pause_at(app, snapshot.now):
        return f"{news}, and automation is {pause}.", lines("To end the pause:", tiphys("app", "resume", app.name))
    if snapshot.failure and snapshot.failure.is_current:
        return f"{news}; its sync failed, and is not tried again by itself.", sync
    if revisions_in(app.section("status", "sync")) != comparison.revisions:
        refresh = tiphys("app", "get", app.name, "--refresh")
        return f"{news}, and the controller has not seen it yet.", lines(
            "It polls every few minutes. To hurry it:", refresh
        )
    return f"{news}, and no automated sync has applied it.", sync
