"""`status.operationState` and `status.history`, from a sync's start to its end."""

import re

from tiphys.engine.progress import Progress, Result
from tiphys.model.application import Application
from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, dig, maps_at, without_empty
from tiphys.model.operation import IN_PROGRESS, RUNNING, SUCCEEDED, TERMINATING, Retry
from tiphys.model.source import SourceList, revisions_in, short_revisions
from tiphys.model.times import format_time, parse_time

_NEXT = re.compile(r" \(applying \S+; \S+ is next\)$")


def started(operation: Json, now: float) -> Json:
    return {"operation": operation, "phase": RUNNING, "startedAt": format_time(now)}


def pinned(state: Json, app: Application, sources: SourceList, revisions: tuple[str, ...]) -> Json:
    """From here on, this attempt syncs this commit, whatever happens to the branch or the spec."""
    namespace = app.section("spec", "syncPolicy", "managedNamespaceMetadata")
    result = {"revision": "", **sources.to_json(revisions), **without_empty({"managedNamespaceMetadata": namespace})}
    return state | {"syncResult": result}


def progress_of(state: Json) -> Progress:
    results = map(Result.from_row, maps_at(state, "syncResult", "resources"))
    return Progress(RUNNING, str(state.get("message") or "")).with_results(results)


def with_progress(state: Json, progress: Progress) -> Json:
    updated = state | without_empty({"message": progress.message})
    if progress.results:
        rows = [result.to_row() for result in progress.results.values()]
        updated["syncResult"] = {"revision": "", **(state.get("syncResult") or {}), "resources": rows}
    return updated


def ended(state: Json, progress: Progress, now: float, *, is_final: bool = False) -> Json:
    """As in Argo CD, an attempt that is to be retried stays Running, with a finishedAt."""
    retries = int(state.get("retryCount") or 0)
    updated = with_progress(state, progress) | {"phase": progress.phase, "finishedAt": format_time(now)}
    if progress.phase == SUCCEEDED or is_final:
        return updated
    if state["phase"] != TERMINATING and _retry_of(state).allows(retries + 1):
        updated |= {"phase": RUNNING, "retryCount": retries + 1}
        note = f". Retrying attempt #{retries + 1} at {format_time(retry_at(updated) or now)}."
    else:
        note = f" (retried {retries} times)." if retries else ""
    return updated | {"message": progress.message + note}


def retry_at(state: Json) -> float | None:
    if state.get("phase") != RUNNING or not state.get("finishedAt"):
        return None
    # finishedAt is rounded down, so a full second more keeps a short delay from becoming none.
    return parse_time(state["finishedAt"]) + max(_retry_of(state).delay(int(state.get("retryCount") or 0)), 1)


def retried(state: Json) -> Json:
    """The next attempt. It keeps its commit unless the retry policy says to refresh."""
    fresh = {name: value for name, value in state.items() if name not in ("finishedAt", "syncResult")}
    if revisions_in(state.get("syncResult")) and not _retry_of(state).refresh:
        fresh["syncResult"] = {name: value for name, value in state["syncResult"].items() if name != "resources"}
    return fresh | {"message": f"Retrying. Attempt #{state.get('retryCount')}"}


def resumed(state: Json) -> Json:
    """Where a pause stopped it, so that no hook runs twice. An attempt that had failed waits for its retry again."""
    has_failed = any(result.has_failed for result in progress_of(state).results.values())
    kept = {name: value for name, value in state.items() if name != "finishedAt" or has_failed}
    return kept | {"phase": RUNNING, "message": "resumed after a pause"}


def with_next_commit(state: Json, latest: tuple[str, ...]) -> Json:
    """Says in the message of a waiting sync which commit comes after it, if any does."""
    applied, message = revisions_in(state.get("syncResult")), _NEXT.sub("", str(state.get("message") or ""))
    if has_ended(state) or not message:
        return state
    if applied and latest and applied != latest:
        following = short_revisions({"revisions": list(latest)})
        message += f" (applying {short_revisions(state['syncResult'])}; {following} is next)"
    return state | {"message": message}


def has_ended(state: Json) -> bool:
    return state.get("phase") not in IN_PROGRESS


def status_with(app: Application, state: Json) -> Json:
    history = history_after(app, state) if has_ended(state) else None
    return {"operationState": state} | ({} if history is None else {"history": history or None})


def request_beside(app: Application, state: Json) -> Json | None:
    """The app's `operation` once `state` is saved. One that a user has put there meanwhile waits its turn."""
    was_running = not has_ended(app.operation_state)
    if not has_ended(state):
        is_successor = was_running and app.operation_state.get("operation") != state["operation"]
        return state["operation"] if is_successor or not app.is_syncing else app.operation
    return None if app.operation == state.get("operation") else app.operation


def history_after(app: Application, state: Json) -> list[Json] | None:
    """The new history, if this operation deployed the whole app."""
    request = dig(state, "operation", "sync")
    if state["phase"] != SUCCEEDED or dig(request, "dryRun") or dig(request, "resources"):
        return None
    result = state["syncResult"]
    entry = {
        "id": max((int(entry.get("id") or 0) for entry in app.history), default=-1) + 1,
        **without_empty({name: result.get(name) for name in ("revision", "revisions", "source", "sources")}),
        "deployStartedAt": state["startedAt"],
        "deployedAt": state["finishedAt"],
        "initiatedBy": dig(state, "operation", "initiatedBy") or {},
    }
    return [*app.history, entry][-app.spec.history_limit :] if app.spec.history_limit else []


def _retry_of(state: Json) -> Retry:
    try:
        return Retry.parse(Fields(dig(state, "operation", "retry"), "operation.retry"))
    except InvalidSpec:
        return Retry()  # the operation has already failed with this error
