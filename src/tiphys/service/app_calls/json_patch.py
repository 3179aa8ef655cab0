"""RFC 6902."""

from typing import Any

from tiphys.model import limits
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.objects import Json
from tiphys.model.packed import copy, pack, unpack

_MOST_STEPS = 1000
_MOST_COPIED_BYTES = 2 * limits.MIB


def parse_patch(text: str) -> Any:
    try:
        patch = unpack(text)
        pack(patch)  # refuses what is nested too deeply
    except (ValueError, TypeError):
        raise TiphysError("the patch is not valid JSON, or is nested too deeply") from None
    return patch


def steps_of(patch: Any) -> list[Fields]:
    if not isinstance(patch, list) or len(patch) > _MOST_STEPS:
        raise TiphysError(f"a JSON patch is a list of at most {_MOST_STEPS} steps; is this a merge patch?")
    return [Fields(step, f"patch[{index}]") for index, step in enumerate(patch)]


def apply_json_patch(body: Json, patch: Any) -> Json:
    top, copied = copy({"": body}), 0
    try:
        for step in steps_of(patch):
            copied += _apply(top, step)
            if copied > _MOST_COPIED_BYTES:
                raise TiphysError(f"a patch may copy at most {limits.in_mib(_MOST_COPIED_BYTES)}")
        return Fields(copy(top).get(""), "the patched object").raw
    except TypeError:
        raise TiphysError("the patched object is nested too deeply") from None


def _apply(top: Json, step: Fields) -> int:
    """Gives the number of bytes that it copied."""
    verb, path = step.text("op"), step.text("path")
    if verb not in ("add", "remove", "replace", "move", "copy", "test"):
        raise TiphysError(f"{step.path}.op must be add, remove, replace, move, copy or test")
    if verb in ("add", "replace", "test") and "value" not in step.raw:
        raise TiphysError(f"{step.path}.value is required")
    value = pack(step.raw.get("value"))
    if verb in ("move", "copy"):
        holder, slot = _locate(top, step.text("from"))
        value = pack(holder.pop(slot) if verb == "move" else holder[slot])
    holder, slot = _locate(top, path, is_new=verb in ("add", "move", "copy"))
    if verb == "test":
        if pack(holder[slot]) != value:
            raise TiphysError(f"{step.path}: the test of {path} failed")
    elif verb == "remove":
        del holder[slot]
    elif isinstance(holder, list) and verb != "replace":
        holder.insert(slot, unpack(value))
    else:
        holder[slot] = unpack(value)
    return len(value) if verb in ("move", "copy") else 0


def _locate(top: Json, pointer: str, *, is_new: bool = False) -> tuple[Any, Any]:
    """The map or list that holds what `pointer` names, and its key or index there."""
    *way, last = (token.replace("~1", "/").replace("~0", "~") for token in pointer.split("/"))
    holder: Any = top
    if not pointer or pointer.startswith("/"):
        for token in way:
            holder = None if (slot := _slot(holder, token)) is None else holder[slot]
        if (slot := _slot(holder, last, is_new=is_new)) is not None:
            return holder, slot
    raise TiphysError(f"the patch names {pointer[:200]!r}, which does not exist")


def _slot(holder: Any, token: str, *, is_new: bool = False) -> str | int | None:
    if isinstance(holder, dict):
        return token if is_new or token in holder else None
    if not isinstance(holder, list):
        return None
    index = len(holder) if token == "-" else int(token) if token.isdecimal() and len(token) < 10 else -1
    return index if 0 <= index < len(holder) + is_new else None
