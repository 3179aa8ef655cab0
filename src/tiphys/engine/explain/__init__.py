"""From a snapshot of an app to its findings, the root cause first. docs/why.md describes each code."""

from collections.abc import Iterator

from tiphys.engine.comparison import Comparison
from tiphys.engine.explain import (
    admission,
    drift,
    finalizers,
    health,
    holdups,
    ignore_rules,
    network,
    operations,
    pending,
    refusals,
    reverted,
    sources,
)
from tiphys.engine.explain.phrases import kubectl, lines
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.model.finding import ERROR, INFO, SEVERITIES, Finding
from tiphys.model.live import DEGRADED, HEALTHY, OUT_OF_SYNC, SYNCED
from tiphys.model.objects import ResourceKey

# Within one severity, what can cause another comes before it.
_TROUBLES = """
    ClusterUnreachable RepoUnreachable RenderError BadDependency Forbidden WebhookDown MissingCRD AdmissionDenied
    ImmutableField InvalidManifest HookFailed StuckFinalizer PodsRejected VolumePending Unschedulable MissingConfig
    ImagePull OOMKilled CrashLoop ProbeFailing Evicted JobFailed SyncWindow PruneHeld SharedResource UnusedIgnoreRule
    AutoscalerConflict FieldConflict ManualDrift NotSyncedYet NeedsPrune NoEndpoints NoAddress SyncWaiting
    AppliedDespiteError Unhealthy
"""
# These can be true of an app that is well, so they never explain why one is not.
REMARKS = ("DriftReverted", "UnstableRender", "WebhookMutation", "ExtraFields")
CODES = (*_TROUBLES.split(), *REMARKS)


def explain(snapshot: Snapshot) -> list[Finding]:
    """Provisional for as long as it leaves questions in `snapshot.unanswered`."""
    found = list(_troubles(snapshot))
    comparison = snapshot.comparison
    is_only_unstable = comparison.health == HEALTHY and comparison.desired and comparison.desired.unstable
    if not found and not is_well(comparison) and not is_only_unstable:
        found.append(_unexplained(snapshot))
    if not snapshot.app.deleting_since:
        found += _remarks(snapshot)
    return in_order([finding.for_output(snapshot.app.name) for finding in dict.fromkeys(found)])


def in_order(findings: list[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda one: (one.code in REMARKS, SEVERITIES.index(one.severity), CODES.index(one.code))
    )


def is_well(comparison: Comparison) -> bool:
    return (comparison.sync, comparison.health) == (SYNCED, HEALTHY) and not comparison.app.deleting_since


def _troubles(snapshot: Snapshot) -> Iterator[Finding]:
    app, comparison = snapshot.app, snapshot.comparison
    yield from finalizers.finalizer_findings(snapshot)
    blocking = list(operations.hook_findings(snapshot))
    if app.deleting_since:
        yield from (*blocking, *refusals.deletion_refusals(snapshot), *health.health_findings(snapshot))
        return
    for finding in sources.source_findings(snapshot):
        if finding.severity == ERROR or finding.code == "NotSyncedYet" or not is_well(comparison):
            yield finding
    blocking += refusals.refusal_findings(snapshot) if comparison.desired else ()
    yield from blocking
    yield from health.health_findings(snapshot)
    yield from network.endpoint_findings(snapshot)
    yield from operations.waiting_findings(snapshot) if not is_well(comparison) or not blocking else ()
    if not comparison.desired:
        return
    yield from drift.drift_findings(snapshot)
    yield from pending.shared_findings(snapshot)
    yield from ignore_rules.ignore_rule_findings(snapshot)
    yield from holdups.held_findings(snapshot)
    dependencies = list(holdups.dependency_findings(snapshot)) if not is_well(comparison) else []
    dependencies += holdups.window_findings(snapshot)
    yield from dependencies
    # While a sync is under way or cannot work, that the rest is not applied is only a symptom.
    if not blocking and not dependencies and not app.is_syncing:
        yield from pending.unsynced_findings(snapshot)
        yield from pending.stray_findings(snapshot)
        yield from operations.applied_despite_error(snapshot)


def _remarks(snapshot: Snapshot) -> Iterator[Finding]:
    yield from reverted.reverted_findings(snapshot)
    yield from pending.unstable_findings(snapshot)
    yield from admission.mutation_findings(snapshot)
    yield from drift.extra_field_findings(snapshot)


def _unexplained(snapshot: Snapshot) -> Finding:
    app, comparison = snapshot.app, snapshot.comparison
    errors = [str(row.get("message")) for row in app.conditions if str(row.get("type")).endswith("Error")]
    unwell = [
        f"{state.key}: {state.health.message or state.health.status}"
        for state in comparison.resources
        if state.health and state.health.status != HEALTHY and (state.live or not app.deleting_since)
    ]
    unwell += (
        f"{key} is OutOfSync."
        for key, row in ((ResourceKey.from_row(row), row) for row in app.resources)
        if comparison.recorded and row.get("status") == OUT_OF_SYNC
    )
    failure = snapshot.failure
    errors += [f"the last sync failed: {failure.message}"] if failure and comparison.recorded else []
    state = "being deleted" if app.deleting_since else f"{comparison.sync} and {comparison.health}"
    reasons = [*errors, *filter(None, [app.text("status", "health", "message")]), *unwell]
    summary = f"{app.name} is {state}" + (f": {reasons[0]}" if reasons else ".")
    fix = lines("If this lasts, see what its controller says:", kubectl("describe", app.key))
    return Finding(
        "Unhealthy",
        ERROR if errors or comparison.health == DEGRADED else INFO,
        app.key,
        summary,
        (*reasons, f"It is {state}."),
        fix,
    )
