"""The last sync, if it failed. The logbook has it when a retry or a dry run has replaced it in the status."""

from typing import NamedTuple

from tiphys.engine.comparison import Comparison
from tiphys.engine.edits import is_about
from tiphys.engine.operation_state import progress_of
from tiphys.engine.progress import Result
from tiphys.model.logbook import SYNC_FAILED, Logbook
from tiphys.model.objects import dig, maps_at
from tiphys.model.operation import ERROR, FAILED, IN_PROGRESS
from tiphys.model.source import revisions_in, short_revisions
from tiphys.model.times import parse_time


class Failure(NamedTuple):
    message: str
    results: tuple[Result, ...]  # those that failed
    revision: str
    started_at: str
    is_current: bool  # Git has not moved since


def last_failure(comparison: Comparison, logbook: Logbook) -> Failure | None:
    app, state = comparison.app, comparison.app.operation_state
    is_real = bool(state) and not dig(state, "operation", "sync", "dryRun")
    failed = tuple(result for result in progress_of(state).results.values() if result.has_failed)
    if is_real and (failed or state.get("phase") in (FAILED, ERROR)):
        result = state.get("syncResult")
        is_current = is_about(result, comparison) or not comparison.revisions
        return Failure(
            str(state.get("message")), failed, short_revisions(result), str(state.get("startedAt")), is_current
        )
    is_retry = state.get("phase") in IN_PROGRESS and state.get("retryCount")
    deployed_at = parse_time(app.history[-1].get("deployedAt")) if app.history else 0
    entries = [entry for entry in logbook.of_type(SYNC_FAILED) if parse_time(entry.get("time")) > deployed_at]
    if not entries or (is_real and not (is_retry and entries[-1].get("startedAt") == state.get("startedAt"))):
        return None
    entry = entries[-1]
    return Failure(
        str(entry.get("message")),
        tuple(map(Result.from_row, maps_at(entry, "resources"))),
        short_revisions(entry),
        str(entry.get("startedAt")),
        revisions_in(entry) == comparison.revisions,
    )
