"""Undoing a plain edit of a workload, with a patch of the edited values alone.

An apply can be made to depend only on the resourceVersion, and a workload that was just edited gets a new status every
few milliseconds, so it keeps losing that race. A patch can depend on the generation.
"""

from collections.abc import Sequence

from tiphys.engine.changes import Change
from tiphys.engine.last_applied import last_applied
from tiphys.engine.normal_form import declarable
from tiphys.engine.respelling import is_respelling
from tiphys.model.objects import Json
from tiphys.model.paths import is_ambiguous, pointer_in


def is_plain_edit(change: Change) -> bool:
    """Someone has set a declared number, switch or text to another value."""
    is_scalar = type(change.live) is type(change.desired) and isinstance(change.live, int | str)
    return change.edit is not None and is_scalar and not is_respelling(change)


def restoring_patch(desired: Json, live: Json, changes: Sequence[Change]) -> list[Json] | None:
    """None unless `changes` are all plain edits, and an apply would write nothing else."""
    metadata = live["metadata"]
    is_in_spec = all(is_plain_edit(change) and change.path[0] == "spec" for change in changes)
    if not changes or not is_in_spec or "generation" not in metadata or "status" not in live:
        return None
    pointers = [pointer_in(live, change.path) for change in changes]
    if any(is_ambiguous(live, change.path) for change in changes):
        return None
    if None in pointers or last_applied(live) not in (None, declarable(desired)):
        return None
    # The labels and annotations say whose it is. A test for null passes where the field is absent.
    decided_on = ("uid", "generation", "labels", "annotations")
    return [
        *({"op": "test", "path": f"/metadata/{name}", "value": metadata.get(name)} for name in decided_on),
        *({"op": "replace", "path": at, "value": one.desired} for at, one in zip(pointers, changes, strict=True)),
    ]
