"""One step of deleting an Application. Its finalizers are the progress: each one is a stage still to be done."""

from dataclasses import dataclass

from tiphys.engine import hooks
from tiphys.engine.comparison import Live
from tiphys.engine.family import NO_FAMILY, Family
from tiphys.engine.targets import Desired, Target
from tiphys.model.application import BACKGROUND_FINALIZER, CASCADE_FINALIZERS, DELETION_APPROVED, Application
from tiphys.model.directives import HOOK_FINALIZER, ON_SUCCESS, POST_DELETE, PRE_DELETE, SyncOptions
from tiphys.model.live import LiveObject
from tiphys.model.objects import CRD, annotations_of, dig
from tiphys.model.operation import FAILED, SUCCEEDED
from tiphys.model.times import parse_time

HOOK_STAGES = {
    PRE_DELETE: "pre-delete-finalizer.argocd.argoproj.io",
    POST_DELETE: "post-delete-finalizer.argocd.argoproj.io",
}
CLEANUP_STAGES = {phase: f"{finalizer}/cleanup" for phase, finalizer in HOOK_STAGES.items()}
OUR_FINALIZERS = (*CASCADE_FINALIZERS, *HOOK_STAGES.values(), *CLEANUP_STAGES.values())
# Tells a hook of this deletion from an older object with the same name.
DELETION_RUN = "tiphys.io/deletion-run"

_RETRY_SECONDS = 15
_STUCK_SECONDS = 30


@dataclass(frozen=True)
class Teardown:
    create: tuple[Target, ...] = ()
    delete: tuple[LiveObject, ...] = ()
    propagation: str = "Background"
    hand_over: tuple[tuple[LiveObject, str], ...] = ()  # each with the app that gets it
    release: tuple[LiveObject, ...] = ()
    finished: tuple[str, ...] = ()  # finalizers to take off the app
    waiting_for: str = ""
    problem: str = ""
    wake_at: float | None = None


def hook_finalizers(app: Application, desired: Desired) -> list[str]:
    """The app's finalizers, with those for delete hooks added or taken away to match Git."""
    phases = [phase for phase in HOOK_STAGES if any(phase in hook.directives.phases for hook in desired.hooks)]
    wanted = [stages[phase] for phase in phases for stages in (HOOK_STAGES, CLEANUP_STAGES)]
    unwanted = {*HOOK_STAGES.values(), *CLEANUP_STAGES.values()}.difference(wanted)
    return list(dict.fromkeys([name for name in app.finalizers if name not in unwanted] + wanted))


def next_hook_phase(app: Application) -> str | None:
    """The hooks to run now. Only then does a deletion need Git."""
    if HOOK_STAGES[PRE_DELETE] in app.finalizers:
        return PRE_DELETE
    is_cascading = any(name in CASCADE_FINALIZERS for name in app.finalizers)
    return POST_DELETE if HOOK_STAGES[POST_DELETE] in app.finalizers and not is_cascading else None


def delete_hooks(app: Application, desired: Desired, phase: str) -> list[Target]:
    marked = []
    for hook in desired.hooks_for(phase, f"{phase}-{int(app.deleting_since)}"):
        body = hook.body
        body["metadata"]["annotations"] = annotations_of(body) | {DELETION_RUN: f"{app.uid}/{phase}"}
        marked.append(Target.of(body, hook.origin))
    return marked


def teardown_step(
    app: Application,
    desired: Desired | None,
    live: Live,
    now: float,
    family: Family = NO_FAMILY,
) -> Teardown:
    if phase := next_hook_phase(app):
        assert desired, "hooks come from Git"
        return _run_hooks(app, phase, delete_hooks(app, desired, phase), live, now)
    owned = [found for found in live.values() if found.app == app.name and not found.has_parent]
    if held := tuple(found for found in owned if HOOK_FINALIZER in found.finalizers):
        return Teardown(release=held)
    if cascade := tuple(name for name in app.finalizers if name in CASCADE_FINALIZERS):
        wanted = (found for found in owned if not found.deleting_since and found.key != app.key)
        if handed := tuple((found, heir) for found in wanted if (heir := family.heir_of(found.key, (app.name,)))):
            return Teardown(hand_over=handed)
        unused = [found for found in owned if not family.resident_of(found.key, (app.name,))]
        return _cascade(app, unused, now) or Teardown(finished=cascade)
    spent = tuple(
        found
        for found in owned
        if _run_of(found).startswith(app.uid)
        and ON_SUCCESS in found.directives.delete_policies
        and not found.deleting_since
    )
    return Teardown(delete=spent) if spent else Teardown(finished=tuple(CLEANUP_STAGES.values()))


def reason_to_leave(app: Application, found: LiveObject) -> str:
    """Why an object outlives its app's cascading deletion, if it does."""
    if found.key.group_kind == CRD:
        return "a CRD is never deleted"
    if found.key == app.key:
        return "it is the app itself"
    if found.directives.kept_by_helm:
        return "it has helm.sh/resource-policy: keep"
    return "it has Delete=false" if delete_option(app, found) == "false" else ""


def delete_option(app: Application, found: LiveObject) -> str:
    """Read without the spec's checks, so that a malformed app can be deleted."""
    defaults = dig(app.body, "spec", "syncPolicy", "syncOptions")
    options = SyncOptions(tuple(map(str, defaults)) if isinstance(defaults, list) else ())
    return options.overridden_by(found.directives.options).value("Delete")


def _run_of(found: LiveObject) -> str:
    return str(annotations_of(found.body).get(DELETION_RUN, "")) if found.directives.is_hook else ""


def _run_hooks(app: Application, phase: str, targets: list[Target], live: Live, now: float) -> Teardown:
    for wave in sorted({target.directives.wave for target in targets}):
        members = [target for target in targets if target.directives.wave == wave]
        present = [live[target.key] for target in members if target.key in live]
        older = [found for found in present if _run_of(found) != f"{app.uid}/{phase}"]
        missing = tuple(target for target in members if target.key not in live)
        if older:
            return Teardown(delete=tuple(found for found in older if _is_removable(found)))
        if missing:
            return Teardown(create=missing)
        if failed := [found for found in present if hooks.outcome(found)[0] == FAILED]:
            return _retry(phase, failed, now)
        if running := [found for found in present if hooks.outcome(found)[0] != SUCCEEDED]:
            return Teardown(waiting_for=f"waiting for the {phase} hook {running[0].key}")
    return Teardown(finished=(HOOK_STAGES[phase],))


def _is_removable(found: LiveObject) -> bool:
    return not found.deleting_since or HOOK_FINALIZER in found.finalizers


def _retry(phase: str, failed: list[LiveObject], now: float) -> Teardown:
    """A failed hook stays a while for its logs, and is then made again from what Git says by then."""
    reasons = "; ".join(f"{found.key}: {hooks.outcome(found)[1]}" for found in failed)
    problem = (
        f"a {phase} hook failed and is being retried ({reasons}); to skip it, remove the finalizer {HOOK_STAGES[phase]}"
    )
    due = max(parse_time(dig(found.body, "metadata", "creationTimestamp")) for found in failed) + _RETRY_SECONDS
    if now < due:
        return Teardown(problem=problem, wake_at=due)
    return Teardown(delete=tuple(filter(_is_removable, failed)), problem=problem)


def _cascade(app: Application, owned: list[LiveObject], now: float) -> Teardown | None:
    """Highest wave first, each one gone before the next."""
    doomed = [found for found in owned if not reason_to_leave(app, found)]
    if not doomed:
        return None
    unconfirmed = [found.key for found in doomed if delete_option(app, found) == "confirm"]
    if unconfirmed and (app.deletion_approved_at < app.deleting_since or app.is_approved_in_advance(now)):
        return Teardown(
            problem=f"{unconfirmed[0]} has Delete=confirm; set the annotation {DELETION_APPROVED} to the time now"
        )
    wave = max(found.directives.wave for found in doomed)
    current = [found for found in doomed if found.directives.wave == wave]
    deleting = Teardown(
        delete=tuple(found for found in current if not found.deleting_since),
        propagation="Background" if BACKGROUND_FINALIZER in app.finalizers else "Foreground",
    )
    return deleting if deleting.delete else _wait_until_gone(current, now)


def _wait_until_gone(deleting: list[LiveObject], now: float) -> Teardown:
    """The garbage collector's finalizer is routine. Another that stays for long is a problem."""
    held = [found for found in deleting if set(found.finalizers) - {"foregroundDeletion"}]
    first = min(held or deleting, key=lambda found: found.deleting_since)
    holders = f", held by {', '.join(first.finalizers)}" if first.finalizers else ""
    more = f", and {len(deleting) - 1} more" if len(deleting) > 1 else ""
    waiting_for, patience_ends = (
        f"waiting for the deletion of {first.key}{holders}{more}",
        first.deleting_since + _STUCK_SECONDS,
    )
    if held and now >= patience_ends:
        return Teardown(waiting_for=waiting_for, problem=waiting_for)
    return Teardown(waiting_for=waiting_for, wake_at=patience_ends if held else None)
