"""Findings about a sync: a hook that failed, a wait, and a failure that left the cluster right."""

from collections.abc import Iterator

from tiphys.engine.explain.phrases import at, lines, span, tiphys, when
from tiphys.engine.explain.runs import evidence_of_run
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.hooks import outcome
from tiphys.engine.operation_state import progress_of, retry_at
from tiphys.engine.progress import REFUSED
from tiphys.model.application import DELETION_APPROVED
from tiphys.model.directives import DELETE_PHASES
from tiphys.model.finding import ERROR, INFO, WARNING, Finding
from tiphys.model.live import SYNCED
from tiphys.model.logbook import HOOK_FAILED
from tiphys.model.objects import ResourceKey
from tiphys.model.operation import FAILED, IN_PROGRESS, RUNNING
from tiphys.model.pause import pause_at
from tiphys.model.source import short_revisions
from tiphys.model.times import parse_time

_LONG_WAIT_SECONDS = 120


def hook_findings(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.app.deleting_since:
        for state in snapshot.comparison.resources:
            phases = [phase for phase in state.directives.phases if phase in DELETE_PHASES]
            if phases and state.live and (ended := outcome(state.live))[0] == FAILED:
                yield _hook_failed(snapshot, state.key, phases[0], ended[1], "")
        return
    failure = snapshot.failure
    if failure and (failure.is_current or snapshot.comparison.sync != SYNCED):
        for result in failure.results:
            if result.is_hook and result.status != REFUSED and result.message != "Terminated":
                moved = "" if failure.is_current else f"That was at {failure.revision}; Git has moved since."
                yield _hook_failed(snapshot, result.key, result.phase, result.message, failure.started_at, moved)


def waiting_findings(snapshot: Snapshot) -> Iterator[Finding]:
    app, state = snapshot.app, snapshot.app.operation_state
    if not app.is_syncing:
        return
    if state.get("phase") not in IN_PROGRESS:
        fix = lines("If this lasts, check that a controller is running:", tiphys("doctor"))
        summary = "A sync has been requested, and no controller has begun it."
        yield Finding("SyncWaiting", INFO, app.key, summary, ("The Application has an `operation`.",), fix)
        return
    began, message = parse_time(state.get("startedAt")), str(state.get("message") or "it has just begun")
    awaited = [
        one.key for one in progress_of(state).results.values() if one.state == RUNNING and f"/{one.key.name}" in message
    ]
    revision, retry = short_revisions(state.get("syncResult")), retry_at(state)
    latest = short_revisions({"revisions": list(snapshot.comparison.revisions)})
    health = snapshot.states[awaited[0]].health if awaited and awaited[0] in snapshot.states else None
    evidence = (
        f"It has been running since {when(began, snapshot.now)}.",
        f"{awaited[0]} is {health.status}: {health.message or 'it has not finished'}" if health else "",
        f"The next attempt is at {when(retry, snapshot.now)}." if retry else "",
        f"The newer commit {latest} waits behind it." if latest and revision and latest != revision else "",
    )
    doing = (
        "waiting to be tried again" if retry else message if message.startswith("waiting") else f"running: {message}"
    )
    approve = lines("To approve:", tiphys("app", "confirm-deletion", app.name)) if DELETION_APPROVED in message else ""
    fix = lines(approve, "See to what it waits for, or stop it:", tiphys("app", "terminate-op", app.name))
    severity = WARNING if snapshot.now - began > _LONG_WAIT_SECONDS or approve else INFO
    key = awaited[0] if awaited else app.key
    yield Finding(
        "SyncWaiting", severity, key, f"The sync to {revision} is {doing}.", evidence, fix, snapshot.place(key)
    )


def applied_despite_error(snapshot: Snapshot) -> Iterator[Finding]:
    failure, app = snapshot.failure, snapshot.app
    if (
        failure
        and failure.is_current
        and snapshot.comparison.sync == SYNCED
        and not app.is_syncing
        and not pause_at(app, snapshot.now)
    ):
        ago = span(snapshot.now - parse_time(failure.started_at))
        yield Finding(
            "AppliedDespiteError",
            WARNING,
            app.key,
            f"The last sync failed, but the cluster matches Git at {failure.revision}.",
            (f"It began {ago} ago, and ended with: {failure.message}", "Hooks after that point have not run."),
            lines(
                "No resource needs a change. To run the hooks and clear the failure:", tiphys("app", "sync", app.name)
            ),
        )


def _hook_failed(
    snapshot: Snapshot, key: ResourceKey, phase: str, message: str, started_at: str, *more: str
) -> Finding:
    saved = [
        entry
        for entry in snapshot.logbook.of_type(HOOK_FAILED)
        if entry.get("startedAt") == started_at and ResourceKey.from_row(entry.get("resource") or {}) == key
    ]
    state, place = snapshot.states.get(key), snapshot.place(key)
    told = list(map(str, saved[-1].get("evidence") or ())) if saved else []
    told = told or (evidence_of_run(snapshot, state.live.body) if state and state.live else [])
    cause = told[0] if told else message
    gone = "" if told else "Its pods are gone, and their logs with them."
    retry = "The deletion tries it again by itself." if not started_at else tiphys("app", "sync", snapshot.app.name)
    fix = lines(
        f"Mend what it reports; it is declared {at(place)}." + (" Then run it again:" if started_at else ""), retry
    )
    summary = f"The {phase} hook {key} failed: {cause[:1].lower()}{cause[1:]}"
    return Finding("HookFailed", ERROR, key, summary, (*told, gone, f"{key}: {message}", *more), fix, place)
