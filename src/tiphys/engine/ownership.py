"""managedFields: who wrote each part of an object. They also show which lists are merged by key."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from tiphys.engine.changes import Edit
from tiphys.model.masking import is_secret
from tiphys.model.objects import Json, maps_at
from tiphys.model.packed import unpack

APPLIER = "argocd-controller"
_OUR_NAMES = (APPLIER, "argocd-application-controller")
# What these wrote client-side is ours to remove, as it is Argo CD's.
_CLIENT_SIDE_APPLIERS = (*_OUR_NAMES, "kubectl-client-side-apply")


def is_applied_by_us(entry: Json) -> bool:
    return entry.get("manager") == APPLIER and entry.get("operation") == "Apply" and not entry.get("subresource")


def is_written_by_us(entry: Json) -> bool:
    """By a create or an update. Such an entry also claims every default that the server filled in."""
    is_update = entry.get("operation") == "Update" and not entry.get("subresource")
    # Argo CD names some writes after its binary. On an Application, that name is more likely a person's client.
    is_by_binary = entry.get("manager") == "argocd" and entry.get("apiVersion") != "argoproj.io/v1alpha1"
    return is_update and (is_by_binary or entry.get("manager") in _CLIENT_SIDE_APPLIERS)


def edit_of(entry: Json) -> Edit:
    return Edit(*(str(entry.get(name) or "") for name in Edit._fields))


def entries_of(body: Json) -> list[Json]:
    entries = maps_at(body, "metadata", "managedFields")
    return list(map(_with_string_data_as_data, entries)) if is_secret(body) else entries


def union(entries: list[Json]) -> Json:
    merged: Json = {}
    for entry in entries:
        merged = _union(merged, entry.get("fieldsV1") or {})
    return merged


def gathered(body: Json, operation: str) -> list[Json]:
    """The object's managedFields, with all of our entries made into one of this operation."""
    entries = entries_of(body)
    ours = [entry for entry in entries if is_applied_by_us(entry) or is_written_by_us(entry)]
    if not ours:
        return entries
    newest = max(ours, key=lambda entry: entry.get("time") or "")
    fields = union([entry for entry in ours if entry.get("apiVersion") == newest.get("apiVersion")])
    combined = newest | {"manager": APPLIER, "operation": operation, "fieldsV1": fields}
    return [combined, *(entry for entry in entries if entry not in ours)]


@lru_cache(maxsize=4096)
def selector_of(member: str) -> Any:
    """The key fields in `k:{"name":"web"}`, or the value in `v:"text"`."""
    return unpack(member[2:])


def selects(member: str, item: Any) -> bool:
    """A key that the item leaves out, such as a port's protocol, is taken to be the default."""
    selector = selector_of(member)
    if member.startswith("v:") or not isinstance(item, dict):
        return bool(selector == item)
    given = [item[name] == value for name, value in selector.items() if item.get(name) is not None]
    return bool(given) and all(given)


def find_item(member: str, items: list[Any]) -> int | None:
    """The index of the list item that a field set's member names; one that spells out more keys goes first."""
    fitting = [index for index, item in enumerate(items) if selects(member, item)]
    if len(fitting) > 1 and member.startswith("k:"):
        return max(fitting, key=lambda index: len(selector_of(member).keys() & items[index].keys()))
    return fitting[0] if fitting else None


def members(fields: Json) -> Iterator[tuple[str, Json]]:
    return ((member, below) for member, below in fields.items() if member != ".")


def is_leaf(fields: Json) -> bool:
    return not fields or (len(fields) == 1 and "." in fields)


class Owners(NamedTuple):
    """The managers of one value in an object, each with its field set from there down."""

    claims: tuple[tuple[Json, Json], ...]

    @classmethod
    def of(cls, body: Json) -> "Owners":
        entries = [entry for entry in entries_of(body) if entry.get("subresource") != "status"]
        return cls(tuple((entry, entry.get("fieldsV1") or {}) for entry in entries))

    @property
    def is_atomic(self) -> bool:
        """Whether the value is owned whole. So is one that nobody claims, for all that we know."""
        return not any(fields for _, fields in self.claims)

    @property
    def is_set(self) -> bool:
        return any(member.startswith("v:") for _, fields in self.claims for member in fields)

    @property
    def list_keys(self) -> tuple[str, ...]:
        keyed = (member for _, fields in self.claims for member in fields if member.startswith("k:"))
        return next((tuple(selector_of(member)) for member in keyed), ())

    @property
    def other_writer(self) -> str:
        """The last manager to write here, unless it is ours."""
        others = [entry for entry, _ in self.claims if entry.get("manager") != APPLIER]
        return str(max(others, key=lambda entry: entry.get("time") or "").get("manager", "")) if others else ""

    @property
    def edit(self) -> Edit | None:
        """The last write here, unless we own the value too: then it is still what we wrote."""
        entries = [entry for entry, _ in self.claims]
        if not entries or any(entry.get("manager") in _OUR_NAMES for entry in entries):
            return None
        return edit_of(max(entries, key=lambda entry: entry.get("time") or ""))

    def field(self, name: str) -> "Owners":
        member = f"f:{name}"
        if self.is_atomic:
            return self
        return Owners(tuple((entry, fields[member]) for entry, fields in self.claims if member in fields))

    def item(self, item: Any) -> "Owners":
        if self.is_atomic:
            return self
        named = ((entry, member, below) for entry, fields in self.claims for member, below in members(fields))
        return Owners(
            tuple((entry, below) for entry, member, below in named if member[0] != "f" and selects(member, item))
        )


def _with_string_data_as_data(entry: Json) -> Json:
    """Argo CD's apply claims `stringData`, which is never stored; what it wrote is in `data`."""
    fields = dict(entry.get("fieldsV1") or {})
    if not is_applied_by_us(entry) or "f:stringData" not in fields:
        return entry
    texts = fields.pop("f:stringData")
    return entry | {"fieldsV1": _union(fields, {"f:data": texts})}


def _union(one: Json, other: Json) -> Json:
    return one | {member: _union(one[member], below) if member in one else below for member, below in other.items()}
