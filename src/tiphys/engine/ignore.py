"""ignoreDifferences, applied to one object."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tiphys.engine.ownership import entries_of, find_item, is_leaf, members, selector_of, union
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.packed import copy


@dataclass(frozen=True, slots=True)
class Ignored:
    pointers: tuple[str, ...] = ()
    managers: tuple[str, ...] = ()

    @classmethod
    def for_resource(cls, key: ResourceKey, rules: Iterable[IgnoreRule]) -> "Ignored":
        covering = [rule for rule in rules if rule.covers(key)]
        pointers = dict.fromkeys(pointer for rule in covering for pointer in rule.pointers)
        return cls(tuple(pointers), tuple(manager for rule in covering for manager in rule.managers))

    def __bool__(self) -> bool:
        return bool(self.pointers or self.managers)

    def removed_from(self, body: Json, live: Json) -> Json:
        """`live` says which fields the managers own."""
        if not self:
            return body
        body = copy(body)
        for name, (holder,) in list(_slots(self._managed_fields(live), body)):
            holder.pop(name, None)
        for pointer in self.pointers:
            holder, step = _locate(body, pointer)
            if _has(holder, step):
                del holder[step]
        return body

    def kept_as_live(self, desired: Json, live: Json) -> Json:
        """`desired` with the live value of each ignored field, so that applying it leaves them alone."""
        if not self:
            return desired
        desired = copy(desired)
        for name, (wanted, found) in _slots(self._managed_fields(live), desired, live):
            if name in wanted and name in found:
                wanted[name] = found[name]
        for pointer in self.pointers:
            (wanted, step), (found, live_step) = _locate(desired, pointer), _locate(live, pointer)
            if _has(found, live_step) and (isinstance(wanted, dict) or _has(wanted, step)):
                wanted[step] = found[live_step]
            elif _has(wanted, step) and isinstance(wanted, dict):
                del wanted[step]
        return desired

    def _managed_fields(self, live: Json) -> Json:
        return union([entry for entry in entries_of(live) if entry.get("manager") in self.managers])


def _slots(fields: Json, *values: Any, keys: Iterable[str] = ()) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Each leaf of a field set: its name, and the map that holds it in each of `values`. List keys are left out."""
    for member, below in members(fields):
        if member.startswith("f:") and all(isinstance(value, dict) for value in values):
            name = member[2:]
            if not is_leaf(below):
                yield from _slots(below, *(value.get(name) for value in values))
            elif not below and name not in keys:
                yield name, values
        elif member.startswith("k:") and all(isinstance(value, list) for value in values):
            items = [value[index] for value in values if (index := find_item(member, value)) is not None]
            if len(items) == len(values):
                yield from _slots(below, *items, keys=selector_of(member))


def _locate(body: Json, pointer: str) -> tuple[Any, Any]:
    """The map or list that holds what a JSON pointer names, and the key or index in it."""
    holder: Any = {"": body}
    step: Any = ""
    for token in pointer.split("/")[1:]:
        if not _has(holder, step):
            return None, None
        holder = holder[step]
        step = (
            int(token)
            if isinstance(holder, list) and token.isdecimal()
            else token.replace("~1", "/").replace("~0", "~")
        )
    return holder, step


def _has(holder: Any, step: Any) -> bool:
    if isinstance(holder, list):
        return isinstance(step, int) and step < len(holder)
    return isinstance(holder, dict) and step in holder
