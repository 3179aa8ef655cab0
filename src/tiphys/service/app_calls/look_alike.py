"""A stand-in for a live object, in which the argocd client finds just the differences that we found.

The client works out `app diff` by itself, from the manifest and `normalizedLiveState`, and knows nothing of webhooks,
frozen fields or dry runs. So it is given the manifest, with the live value put in wherever our verdict has a change.
"""

from collections.abc import Sequence
from typing import Any

from tiphys.engine.changes import Change
from tiphys.engine.diff import field_set, pair
from tiphys.engine.normal_form import declarable
from tiphys.engine.ownership import Owners
from tiphys.engine.respelling import is_respelling
from tiphys.model.objects import LAST_APPLIED, Json, annotations_of, merge_patch
from tiphys.model.packed import copy
from tiphys.model.paths import ABSENT, Item, Path, field_name, value_at
from tiphys.service.app_calls.showing import as_text

DIFFERS_IN = "tiphys.io/differs-in"

_MOST_NAMED = 10


def look_alike(manifest: Json, live: Json, changed: Sequence[Path]) -> Json:
    """Both are masked already."""
    stand_in = copy(manifest)
    # Backwards, so that taking an item out of a list does not move those that are still to come.
    for path in reversed(changed):
        _put(stand_in, path, value_at(live, path))
    if changed and not any(_is_sure_to_show(manifest, stand_in, path) for path in changed):
        return annotated(stand_in, DIFFERS_IN, ", ".join(map(field_name, changed[:_MOST_NAMED])))
    return stand_in


def as_live(stand_in: Json, manifest: Json, live: Json) -> Json:
    """With the rest of the live object around it, or the client would print each default as an addition.

    It also says that just the stand-in was applied: only then does the client show a field as removed.
    """
    differs, owners = stand_in != manifest, Owners.of(live)
    whole = _filled(stand_in, declarable(live), owners, (), is_thorough=differs)
    if "ServerSideApply=true" not in annotations_of(manifest).get("argocd.argoproj.io/sync-options", ""):
        return annotated(whole, LAST_APPLIED, as_text(stand_in))
    # Here the client goes by managedFields, and takes every list as a whole.
    declared = {name: value for name, value in stand_in.items() if name not in ("apiVersion", "kind")}
    entry = {"operation": "Apply", "apiVersion": stand_in["apiVersion"], "fieldsType": "FieldsV1"}
    entry["fieldsV1"] = field_set(declared, Owners(()))
    return dict(merge_patch(whole if differs else stand_in, {"metadata": {"managedFields": [entry]}}))


def annotated(body: Json, name: str, value: str) -> Json:
    return body | {"metadata": merge_patch(body["metadata"], {"annotations": {name: value}})}


def _filled(declared: Any, live: Any, owners: Owners, path: Path, *, is_thorough: bool) -> Any:
    """Unless thorough, it leaves alone what the client replaces whole, since there an addition is a difference."""
    if isinstance(declared, dict) and isinstance(live, dict) and (is_thorough or path != ("spec", "strategy")):
        return live | {
            name: _filled(value, live.get(name), owners.field(name), (*path, name), is_thorough=is_thorough)
            for name, value in declared.items()
        }
    if not (isinstance(declared, list) and isinstance(live, list)):
        return live if is_thorough and is_respelling(Change(path, live, declared)) else declared
    partners: Sequence[int | None] = [None] * len(declared)
    if owners.list_keys and all(isinstance(item, dict) for item in (*declared, *live)):
        partners = pair(declared, live, owners.list_keys)
    elif is_thorough and len(declared) == len(live):
        partners = range(len(live))
    return [
        item if at is None else _filled(item, live[at], owners.item(live[at]), path, is_thorough=is_thorough)
        for item, at in zip(declared, partners, strict=True)
    ]


def _is_sure_to_show(manifest: Json, stand_in: Json, path: Path) -> bool:
    """The client drops empty values and fills in defaults, which can hide a field that has left Git."""
    wanted = value_at(manifest, path)
    return wanted is not ABSENT and bool(wanted) and wanted != value_at(stand_in, path)


def _put(holder: Any, path: Path, value: Any) -> None:
    step, rest = path[0], path[1:]
    if not isinstance(holder, list if isinstance(step, Item) else dict):
        return
    slot = _slot(holder, step)
    if slot is None and value is not ABSENT:
        slot = _add_slot(holder, step, [] if rest and isinstance(rest[0], Item) else {})
    if slot is not None:
        _put_at(holder, slot, rest, value)


def _slot(holder: Any, step: str | Item) -> str | int | None:
    if isinstance(step, Item):
        return step.index_in(holder)
    return None if holder.get(step) is None else step


def _add_slot(holder: Any, step: str | Item, empty: object) -> str | int:
    if isinstance(step, Item):
        holder.append(dict(step.keys) or empty)
        return len(holder) - 1
    holder[step] = empty
    return step


def _put_at(holder: Any, slot: str | int, rest: Path, value: Any) -> None:
    if rest:
        _put(holder[slot], rest, value)
    elif value is ABSENT:
        del holder[slot]
    else:
        holder[slot] = value
