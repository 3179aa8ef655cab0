"""What automation holds back on purpose: dangerous prunes, and a sync that depends on other apps."""

from collections.abc import Iterator

from tiphys.engine.calendar import BLOCKED_BY_WINDOW
from tiphys.engine.dependencies import dependencies_of, dependency_problem
from tiphys.engine.explain.phrases import block, counted, lines, listed, tiphys
from tiphys.engine.explain.questions import OtherApps
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.family import Family
from tiphys.engine.holds import PRECIOUS, losses_of
from tiphys.model.application import DEPENDS_ON
from tiphys.model.finding import ERROR, WARNING, Finding
from tiphys.model.holds import Holds
from tiphys.model.live import HEALTHY, OUT_OF_SYNC, SYNCED
from tiphys.model.objects import APPLICATION, NAMESPACE, ResourceKey
from tiphys.model.times import format_time


def held_findings(snapshot: Snapshot) -> Iterator[Finding]:
    app, holds = snapshot.app, Holds.of(snapshot.app)
    held = [state for state in snapshot.comparison.resources if state.is_stray and holds.waits(state.live, app)]
    if not held:
        return
    has_children = any(state.key.group_kind == APPLICATION for state in held)
    apps = snapshot.ask(OtherApps()) if has_children else None
    losses = losses_of(held, Family.of(apps or (), snapshot.clusters).around(app), app.name)
    doomed = sorted(
        ((key, top) for top, keys in losses.items() for key in keys),
        key=lambda pair: pair[0].group_kind not in PRECIOUS,
    )
    precious = [key for key, _ in doomed if key.group_kind in PRECIOUS]
    what = counted(len(doomed), "resource") + (f", among them {listed(precious)}" if precious else "")
    fix = lines(
        "If the commit is a mistake, revert it; that lifts the hold. If these should go:",
        tiphys("app", "confirm-deletion", app.name),
    )
    summary = f"An automatic prune of {listed(losses) if len(doomed) == 1 else what} waits for approval."
    evidence = tuple(_would_go(key, top) for key, top in doomed)
    yield Finding("PruneHeld", WARNING, (precious or [held[0].key])[0], summary, evidence or (str(held[0].key),), fix)


def dependency_findings(snapshot: Snapshot) -> Iterator[Finding]:
    app, names = snapshot.app, dependencies_of(snapshot.app)
    if not names or (listing := snapshot.ask(OtherApps())) is None:
        return
    apps, said = {other.name: other for other in listing}, f"{DEPENDS_ON} is {app.annotations[DEPENDS_ON]!r}."
    if problem := dependency_problem(app, apps.get):
        edit = block(f"kubectl -n {app.key.namespace} edit application {app.key.name}")
        fix = lines("Correct the annotation, in Git if a parent app declares it:", edit)
        yield Finding("BadDependency", ERROR, app.key, f"{app.name} cannot sync by itself: {problem}.", (said,), fix)
        return
    states = {
        name: [apps[name].text("status", part, "status") or "Unknown" for part in ("sync", "health")] for name in names
    }
    unready = [name for name in names if states[name] != [SYNCED, HEALTHY] or apps[name].is_syncing]
    if unready and app.spec.automated and snapshot.comparison.sync == OUT_OF_SYNC and not app.is_syncing:
        evidence = (said, *(f"{name} is {' and '.join(states[name])}." for name in unready))
        fix = lines(
            "See to that app:", tiphys("why", unready[0]), "Or go ahead without it:", tiphys("app", "sync", app.name)
        )
        summary = f"The automated sync waits for {listed(unready)} to be Synced and Healthy."
        yield Finding("SyncWaiting", WARNING, apps[unready[0]].key, summary, evidence, fix)


def window_findings(snapshot: Snapshot) -> Iterator[Finding]:
    app, calendar = snapshot.app, snapshot.comparison.calendar
    is_blocked = app.is_syncing and app.text("status", "operationState", "message").startswith(BLOCKED_BY_WINDOW)
    is_due = is_blocked or (app.spec.automated and snapshot.comparison.sync == OUT_OF_SYNC)
    if not is_due or not (why := calendar.objection(snapshot.now, by_hand=False)):
        return
    opens = calendar.next_opening(snapshot.now)
    evidence = (
        f"Syncs can run again at {format_time(opens)}." if opens else "No opening is in sight.",
        *(f"It is covered by {window}." for window in calendar.windows),
    )
    if calendar.objection(snapshot.now, by_hand=True):
        edit = block(f"argocd proj windows enable-manual-sync {app.project} ID  # from `argocd proj windows list`")
        fix = lines("Wait; or, in an emergency, let the window permit a sync by hand:", edit)
    else:
        fix = lines("Wait, or sync by hand, which the window permits:", tiphys("app", "sync", app.name))
    yield Finding("SyncWindow", WARNING, app.key, f"The sync waits: {why}.", evidence, fix)


def _would_go(key: ResourceKey, top: ResourceKey) -> str:
    inside = ", and all that is in it" if key.group_kind == NAMESPACE else ""
    return f"{key} would go{inside}" + (f", with the child app {top.name}." if key != top else ".")
