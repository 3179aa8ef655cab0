"""Edits that self-heal undid in the last hour."""

from collections.abc import Iterator, Sequence

from tiphys.engine.changes import Change, show
from tiphys.engine.entries import changes_in
from tiphys.engine.explain import drift
from tiphys.engine.explain.phrases import at, both_values, lines, listed, short_field, tiphys, when
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.ignoring import selectors_of
from tiphys.model.finding import WARNING, Finding
from tiphys.model.logbook import DRIFT
from tiphys.model.masking import MASK
from tiphys.model.objects import Json, ResourceKey, dig, maps_at
from tiphys.model.paths import value_at
from tiphys.model.times import parse_time

_BY_DESIGN = "This is by design: the app has selfHeal on, so Git wins over any edit in the cluster."


def reverted_findings(snapshot: Snapshot) -> Iterator[Finding]:
    """Newest first, one for each object and writer. An edit that is back, or has been committed, is no news."""
    found: list[tuple[str, Finding]] = []
    healed = {ResourceKey.from_row(entry.get("resource") or {}) for entry in snapshot.logbook.of_type(DRIFT)}
    for key, state in snapshot.states.items():
        if key not in healed or not state.live:
            continue
        body, told = state.live.body, {change.path for change in state.verdict.changes}
        for entry in reversed(drift.heals_of(snapshot, key)):
            changes = [change for change in changes_in(entry) if change.path not in told]
            is_deletion = entry.get("deleted") and () not in told
            told.update([()] if is_deletion else (change.path for change in changes))
            changes = [one for one in changes if one.live == MASK or value_at(body, one.path) != one.live]
            if changes or is_deletion:
                found.append((str(entry.get("time")), _reverted(snapshot, key, entry, changes)))
    yield from (finding for _, finding in sorted(found, key=lambda pair: pair[0], reverse=True))
    if not snapshot.logbook.of_type(DRIFT):
        yield from _without_a_record(snapshot)


def describe_revert(key: ResourceKey, changes: Sequence[Change]) -> str:
    if not changes:
        return f"Self-heal created {key} again after it was deleted."
    first = changes[0]
    is_plain = len(changes) == 1 and first.live != first.desired
    values = f", from {show(first.live)} back to {show(first.desired)}" if is_plain else ""
    by = (
        f" by {listed(change.manager for change in changes if change.edit)}" if any(one.edit for one in changes) else ""
    )
    return f"Self-heal undid an edit{by} to {listed(short_field(one.path) for one in changes)} of {key}{values}."


def _reverted(snapshot: Snapshot, key: ResourceKey, entry: Json, changes: Sequence[Change]) -> Finding:
    moment = parse_time(entry.get("time"))
    place = snapshot.place(key, changes[0].path if changes else ())
    heals = drift.heals_of(snapshot, key, changes[0].manager) if changes else []
    evidence = [
        *(f"{both_values(one, 'was set to')}; {drift.writer_of(snapshot, one, moment)}" for one in changes),
        f"It was undone at {when(moment, snapshot.now)}.",
        drift.how_often(snapshot, heals) if len(heals) > 1 else "",
        _BY_DESIGN,
    ]
    if not changes:
        fix = f"The way to delete it for good is a commit that removes it {at(place)}."
    elif scaler := drift.autoscaler_behind(snapshot, key, changes[0]):
        evidence.insert(0, f"{ResourceKey.of(scaler)} scales it, and will do so again.")
        fix = drift.autoscaler_fix(snapshot, key)
    elif drift.is_by_a_machine(snapshot, key, changes[0]):
        evidence.append(
            f"If {changes[0].manager} writes it again, the next heal is due at {entry.get('nextHeal', 'once')}."
        )
        fix = drift.conflict_fix(snapshot, key, changes)
    else:
        fix = _how_to_keep(snapshot, key, changes)
    summary, ignorable = describe_revert(key, changes), selectors_of(change.path for change in changes)
    return Finding("DriftReverted", WARNING, key, summary, tuple(evidence), fix, place, ignorable=ignorable)


def _how_to_keep(snapshot: Snapshot, key: ResourceKey, changes: Sequence[Change]) -> str:
    edits = (
        f"  {snapshot.place(key, one.path) or 'Git'}: {short_field(one.path)} = {show(one.live)}" for one in changes[:5]
    )
    name = snapshot.app.name
    return lines(
        "The way to keep the edit is a commit:",
        *edits,
        lines("This makes that commit, on a new branch:", tiphys("app", "adopt", name)) if key.kind != "Secret" else "",
        "To have the edit stay until the commit is merged, pause first, then make it again:",
        tiphys("app", "pause", name, "--for", "30m", "--reason", "hotfix"),
    )


def _without_a_record(snapshot: Snapshot) -> Iterator[Finding]:
    """Argo CD keeps no logbook, but its last operation shows what it healed."""
    state = snapshot.app.operation_state
    request, moment = dig(state, "operation", "sync") or {}, parse_time(state.get("finishedAt"))
    is_heal = dig(state, "operation", "initiatedBy", "automated") and state.get("phase") == "Succeeded"
    if not is_heal or moment < snapshot.now - drift.RECENT_SECONDS:
        return
    healed = set(map(ResourceKey.from_row, maps_at(request, "resources")))
    for key, found in snapshot.states.items():
        if (
            healed & {key, key._replace(namespace="")}
            and found.target
            and not found.differs
            and not found.verdict.rewritten
        ):
            place = snapshot.place(key)
            undone = f"It was undone at {when(moment, snapshot.now)}, by a controller that kept no record of the field."
            fix = f"The way to keep an edit is a commit {at(place)}."
            yield Finding(
                "DriftReverted", WARNING, key, f"Self-heal undid an edit to {key}.", (undone, _BY_DESIGN), fix, place
            )
