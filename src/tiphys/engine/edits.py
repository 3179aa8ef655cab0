"""Which differences are edits in the cluster, and which are news in Git."""

from collections.abc import Iterator

from tiphys.engine.changes import ABSENT, Change
from tiphys.engine.comparison import Comparison, ResourceState
from tiphys.engine.diff import departed
from tiphys.engine.ignore import Ignored
from tiphys.engine.last_applied import last_applied
from tiphys.engine.normal_form import declarable
from tiphys.engine.ownership import edit_of, entries_of, is_applied_by_us
from tiphys.engine.progress import APPLIED
from tiphys.engine.tracking import TRACKING_ID
from tiphys.model.masking import is_secret
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.paths import Item, Path, value_at
from tiphys.model.source import revisions_in, sources_in

# Marks that tools leave, or that ask something of a controller. They are not configuration.
_TOOL_MARKS = ("kubectl.kubernetes.io/", "kubernetes.io/change-cause", "argocd.argoproj.io/", "tiphys.io/")
# These send a whole object, so their entry also claims every default.
_WHOLE_WRITERS = ("kubectl-create", "kubectl-client-side-apply", "kubectl-replace", "kubectl-run", "kubectl-expose")


def is_about(record: object, comparison: Comparison) -> bool:
    """Whether a sync result or a history entry is of the commit and source that were compared."""
    compared = sources_in(comparison.app.section("spec"))
    return revisions_in(record) == comparison.revisions and sources_in(record) == compared


def is_at_synced_commit(comparison: Comparison) -> bool:
    app = comparison.app
    if app.history:
        return is_about(app.history[-1], comparison)
    request = app.section("status", "operationState", "operation", "sync")
    is_real = app.operation_state.get("phase") == "Succeeded" and not request.get("dryRun")
    return is_real and is_about(app.operation_state.get("syncResult"), comparison)


def is_declared_as_before(state: ResourceState) -> bool:
    """Whether Git has no news for this object, whatever other files the commits since its last sync changed."""
    return bool(state.live and state.target and last_applied(state.live.body) == declarable(state.target.body))


def edits_in(state: ResourceState, comparison: Comparison, *, is_heal: bool = False) -> tuple[Change, ...]:
    """The changes that someone made to the live object since it was synced."""
    if not state.live or not state.verdict.changes or state.live.app not in ("", comparison.app.name):
        return ()
    # `kubectl apply` takes our mark off, which is a side effect of an edit and not one of its own.
    changes = [change for change in state.verdict.changes if change.path[-1] != TRACKING_ID] or state.verdict.changes
    if is_heal or is_at_synced_commit(comparison):
        return tuple(change for change in changes if change.edit or _is_removal(change))
    body = state.live.body
    if not state.live.app and not any(map(is_applied_by_us, entries_of(body))):
        return ()
    previous = last_applied(body)
    return tuple(change for change in changes if _was_edited(change, previous))


def deleted_since_sync(comparison: Comparison) -> set[ResourceKey]:
    """The missing objects that had been synced."""
    app = comparison.app
    missing = [
        one.key
        for one in comparison.resources
        if one.is_compared and not one.live and one.kind not in comparison.unserved
    ]
    rows = {ResourceKey.from_row(row): row.get("status") for row in app.sync_results} if missing else {}
    is_real = not app.section("status", "operationState", "operation", "sync").get("dryRun")
    # The same commit may have gone to another destination.
    namespaces = {"", *(key.namespace for key in rows)} if is_at_synced_commit(comparison) else set()
    return {key for key in missing if (is_real and rows.get(key) == APPLIED) or key.namespace in namespaces}


def additions(desired: Json, live: Json, ignored: Ignored) -> tuple[Change, ...]:
    """What people have added by hand, beside what Git declares."""
    found = tuple({change.path: change for change in _additions(desired, live, ignored)}.values())
    return tuple(change.masked() for change in found) if is_secret(live) else found


def _additions(desired: Json, live: Json, ignored: Ignored) -> Iterator[Change]:
    for entry in entries_of(live):
        edit = edit_of(entry)
        if not edit.is_by_hand or edit.subresource == "status" or edit.manager in ("helm", "argocd"):
            continue
        visible = ignored.removed_from(declarable(live), ignored.in_live, live)
        for change in departed(entry.get("fieldsV1") or {}, desired, visible):
            if _is_configuration(change.path, edit.manager):
                yield change._replace(manager=edit.manager, edit=edit)


def _is_configuration(path: Path, manager: str) -> bool:
    last = path[-1]
    if path[:2] in (("metadata", "finalizers"), ("metadata", "ownerReferences")):
        return False
    if isinstance(last, Item):
        return True
    is_entry = len(path) > 1 and path[-2] in ("labels", "annotations", "data", "nodeSelector", "limits", "requests")
    return not last.startswith(_TOOL_MARKS) and (is_entry or manager not in _WHOLE_WRITERS)


def _is_removal(change: Change) -> bool:
    """Kubernetes keeps no writer for these."""
    return change.live is ABSENT or change.path[-1] == Item("order")


def _was_edited(change: Change, previous: Json | None) -> bool:
    if change.desired is ABSENT:
        return bool(change.edit and previous and value_at(previous, change.path) is ABSENT)
    if previous is None or (change.edit and change.edit.manager == "kubectl-client-side-apply"):
        return bool(change.edit)
    return (bool(change.edit) or change.live is ABSENT) and value_at(previous, change.path) is not ABSENT
