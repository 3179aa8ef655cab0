"""From each resource that is not healthy down to the cause."""

from collections.abc import Iterator

from tiphys.engine.comparison import ResourceState
from tiphys.engine.explain.cause import HERE
from tiphys.engine.explain.claims import CLAIM, claims_of, unbound, waits_for_a_pod
from tiphys.engine.explain.family import CRON_JOB, JOB, pods_of
from tiphys.engine.explain.network import no_address
from tiphys.engine.explain.phrases import at, kubectl, lines, listed, tiphys
from tiphys.engine.explain.pods import pod_findings
from tiphys.engine.explain.rejections import rejection_findings
from tiphys.engine.explain.runs import evidence_of_run, statuses_of
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.health.reading import condition
from tiphys.model.finding import ERROR, INFO, WARNING, Finding
from tiphys.model.live import DEGRADED, HEALTHY, PROGRESSING, SUSPENDED, UNKNOWN, Health
from tiphys.model.objects import Json, ResourceKey, dig, maps_at


def health_findings(snapshot: Snapshot) -> Iterator[Finding]:
    unwell = [
        (state, state.live.body, state.live.health)
        for state in snapshot.comparison.resources
        if _is_unwell(snapshot, state) and state.live and state.live.health
    ]
    mounted = {claim for _, body, _ in unwell for pod in pods_of(snapshot, body) for claim in claims_of(pod).values()}
    claims = {state.key for state, _, _ in unwell if state.key.group_kind == CLAIM}
    for state, body, health in unwell:
        if state.key in claims:
            is_symptom = state.key in mounted and waits_for_a_pod(snapshot, body)
            yield from () if is_symptom else [_claim_finding(snapshot, state.key, body)]
        elif state.key.group_kind in (JOB, CRON_JOB) and health.status == DEGRADED:
            yield _job_failed(snapshot, state.key, body, health)
        elif addressless := no_address(snapshot, body):
            yield addressless
        else:
            found = [*rejection_findings(snapshot, body), *pod_findings(snapshot, state, body)]
            own = [
                one
                for one in found
                if one.code != "VolumePending" or not any(str(key) in one.summary for key in claims)
            ]
            yield from own if found else [_unhealthy(snapshot, state.key, body, health)]


def _is_unwell(snapshot: Snapshot, state: ResourceState) -> bool:
    """A hook counts only while a sync waits for it; its failure is a finding of its own."""
    live = state.live
    if not live or not live.health or live.health.status == HEALTHY or live.key == snapshot.app.key:
        return False
    if state.directives.is_hook:
        return live.health.status == PROGRESSING and bool(snapshot.app.is_syncing or snapshot.app.deleting_since)
    if snapshot.app.deleting_since or (state.is_stray and snapshot.comparison.desired and state.makes_app_differ):
        return False  # it is meant to go
    return state.is_compared and not live.directives.ignore_health and not live.deleting_since


def _claim_finding(snapshot: Snapshot, key: ResourceKey, body: Json) -> Finding:
    cause = unbound(snapshot, body)
    place = snapshot.place(key, ("spec", *cause.path))
    severity = WARNING if waits_for_a_pod(snapshot, body) else ERROR
    summary = f"{key} is not bound: {cause.problem}."
    return Finding(cause.code, severity, key, summary, cause.evidence, cause.fix.replace(HERE, at(place)), place)


def _job_failed(snapshot: Snapshot, key: ResourceKey, body: Json, health: Health) -> Finding:
    told, place = evidence_of_run(snapshot, body), snapshot.place(key)
    cause = told[0] if told else health.message or "it has no pods left to tell why"
    rerun = lines(
        "A Job does not run again by itself; to have it run anew:",
        kubectl("delete", key),
        tiphys("app", "sync", snapshot.app.name),
    )
    fix = f"Mend what it reports; it is declared {at(place)}. " + (rerun if key.group_kind == JOB else "")
    summary = f"{key} failed: {cause[:1].lower()}{cause[1:]}"
    return Finding("JobFailed", ERROR, key, summary, (*told, health.message or "It is Degraded."), fix.strip(), place)


def _unhealthy(snapshot: Snapshot, key: ResourceKey, body: Json, health: Health) -> Finding:
    waiting = [_state_of(pod) for pod in pods_of(snapshot, body) if not condition(pod, "Ready")]
    unmet = [
        f"{row.get('type')} is {row.get('status')}: {row['message']}"
        for row in maps_at(body, "status", "conditions")
        if row.get("message") and row.get("status") != "True" and row.get("reason") != "ProgressDeadlineExceeded"
    ]
    events = [f"Event: {event.get('message')}" for event in snapshot.events_of(body) if event.get("type") == "Warning"]
    is_timeout = "progress deadline" in health.message
    said = (waiting[0] if waiting else "its pods do not become available") if is_timeout else health.message
    severity = ERROR if health.status in (DEGRADED, UNKNOWN) else INFO
    advice = {PROGRESSING: "It may only need time. To follow it:", SUSPENDED: "Resume it when it is meant to run:"}
    return Finding(
        "Unhealthy",
        severity,
        key,
        f"{key} is {health.status}" + (f": {said.rstrip('.')}." if said else "."),
        (health.message or f"Its health is {health.status}.", *waiting[:3], *unmet[:5], *events[:3]),
        lines(advice.get(health.status, "See what its controller says:"), kubectl("describe", key)),
        snapshot.place(key),
    )


def _state_of(pod: Json) -> str:
    reasons = listed(filter(None, (dig(status, "state", "waiting", "reason") for _, _, status in statuses_of(pod))))
    detail = reasons or dig(pod, "status", "message") or ("" if dig(pod, "spec", "nodeName") else "it has no node")
    return f"the pod {pod['metadata']['name']} is {dig(pod, 'status', 'phase')} and not ready" + (
        detail and f" ({detail})"
    )
