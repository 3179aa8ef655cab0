"""A comparison made by a command, corrected by what the controller has recorded.

The command may lack the controller's Git credentials, plugins, health scripts, clusters or right to make dry runs.
None of that is something wrong with the app.
"""

from collections.abc import Collection
from dataclasses import replace

from tiphys.engine.comparison import Comparison, ResourceState
from tiphys.engine.edits import is_at_synced_commit
from tiphys.engine.explain.family import is_custom
from tiphys.engine.explain.permissions import is_permission_error
from tiphys.model.errors import InvalidSpec, RepositoryUnavailable
from tiphys.model.live import BEST_TO_WORST, OUT_OF_SYNC, SYNCED, UNKNOWN, Health
from tiphys.model.objects import Json, ResourceKey, dig
from tiphys.model.paths import ABSENT
from tiphys.model.source import sources_in


def with_the_controller_s_word(comparison: Comparison) -> tuple[Comparison, list[str]]:
    """Also gives what the command could not look at."""
    app = comparison.app
    rows = {ResourceKey.from_row(row): row for row in app.resources}
    resources = tuple(
        _with_recorded_health(_without_guesses(one, comparison), rows.get(one.key)) for one in comparison.resources
    )
    comparison = replace(comparison, resources=resources)
    sync, health = (app.text("status", part, "status") for part in ("sync", "health"))
    is_current = sources_in(app.section("status", "sync", "comparedTo")) == sources_in(app.section("spec"))
    is_only_ours = comparison.live is None or isinstance(comparison.failure, RepositoryUnavailable | InvalidSpec)
    theirs = [row.get("message") for row in app.conditions if str(row.get("type")).endswith("Error")]
    # Argo CD supports what we do not, so its own error is the one that counts.
    has_another_reason = bool(theirs) and any("Tiphys" in error and error not in theirs for error in comparison.errors)
    if comparison.errors and is_only_ours and is_current and (sync in (SYNCED, OUT_OF_SYNC) or has_another_reason):
        recorded = (sync, (health or UNKNOWN) if comparison.live is None else comparison.health)
        return replace(comparison, conditions=(), failure=None, recorded=recorded), comparison.errors
    has_unjudged = any(one.live and not one.live.health and is_custom(one.key.group_kind) for one in resources)
    if (
        has_unjudged
        and health in BEST_TO_WORST
        and health != UNKNOWN
        and not any("health" in row for row in rows.values())
    ):
        # Argo CD stores only the app's health, which may come from a script for one of these.
        return replace(
            comparison, recorded=(comparison.sync, max(health, comparison.health, key=BEST_TO_WORST.index))
        ), []
    return comparison, []


def without_unread(comparison: Comparison, unread: Collection[ResourceKey]) -> Comparison:
    """An object that the asker may not read is not missing."""
    comparison = replace(comparison, resources=tuple(one for one in comparison.resources if one.key not in unread))
    rows = (row for row in comparison.app.resources if ResourceKey.from_row(row) in unread)
    differs = comparison.sync == SYNCED and any(row.get("status") == OUT_OF_SYNC for row in rows)
    return replace(comparison, recorded=(OUT_OF_SYNC, comparison.health)) if differs else comparison


def _without_guesses(state: ResourceState, comparison: Comparison) -> ResourceState:
    """With no dry run, a value that nobody has edited since its sync differs because the server stored it so."""
    verdict = state.verdict
    if not is_permission_error(verdict.refusal) or not is_at_synced_commit(comparison):
        return state
    stored = tuple(
        change for change in verdict.changes if not change.edit and ABSENT not in (change.live, change.desired)
    )
    changes = tuple(change for change in verdict.changes if change not in stored)
    return replace(state, verdict=replace(verdict, changes=changes, rewritten=stored))


def _with_recorded_health(state: ResourceState, row: Json | None) -> ResourceState:
    status = dig(row, "health", "status")
    if (
        not state.live
        or state.live.health
        or status not in BEST_TO_WORST
        or status == "Missing"
        or not is_custom(state.key.group_kind)
    ):
        return state
    return replace(state, live=replace(state.live, health=Health(status, str(dig(row, "health", "message") or ""))))
