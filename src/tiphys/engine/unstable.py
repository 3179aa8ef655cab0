"""Fields that differ between two renders of one commit, such as a chart's random password."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tiphys.engine.targets import Desired, Target
from tiphys.model.directives import BEFORE_CREATION
from tiphys.model.live import LiveObject
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.packed import pack
from tiphys.model.paths import ABSENT, Item, Path, value_at

# Shorter random values, such as a digit, may be alike by chance.
_SHORTEST_SHARED = 8
# Charts make these in a hook, meaning to make them once.
_HOLDERS = ("Secret", "ConfigMap")


def with_unstable_fields(first: Desired, second: Desired) -> Desired:
    """`first`, with the paths at which `second` differs. An object whose very name differs has only that path."""
    twins = {target.key: target for target in (*second.resources, *second.hooks)}
    hooks = [hook for hook in first.hooks if hook.key.kind in _HOLDERS and hook.key.name and hook.key in twins]
    unstable = {
        target.key: tuple(_differences(target.body, twin.body, ())) if twin else (("metadata", "name"),)
        for target in (*first.resources, *hooks)
        if not (twin := twins.get(target.key)) or twin.data != target.data
    }
    return replace(first, unstable=unstable)


def frozen(desired: Desired, live: Mapping[ResourceKey, LiveObject]) -> Desired:
    """With the live value of each unstable field. A new field that shares a random value gets the live one too."""
    bodies = {target.key: target.body for target in desired.resources + desired.hooks if target.key in desired.unstable}
    kept: dict[bytes, Any] = {}
    new: list[tuple[ResourceKey, Path]] = []
    for key, body in bodies.items():
        found = live[key].body if key in live else None
        for path in desired.unstable[key]:
            rendered, value = value_at(body, path), value_at(found, path)
            if value is ABSENT:
                new.append((key, path))
            else:
                kept[pack(rendered)] = value
                _put(body, path, value)
    for key, path in new:
        rendered = pack(value_at(bodies[key], path))
        if rendered in kept and len(rendered) >= _SHORTEST_SHARED:
            _put(bodies[key], path, kept[rendered])
    resources = (Target.of(bodies[one.key], one.origin) if one.key in bodies else one for one in desired.resources)
    hooks = (_kept_hook(bodies[one.key], one) if one.key in bodies else one for one in desired.hooks)
    return replace(desired, resources=tuple(resources), hooks=tuple(hooks))


def _kept_hook(body: Json, hook: Target) -> Target:
    """It is updated in place, since deleting it first would lose its values."""
    directives = replace(hook.directives, delete_policies=hook.directives.delete_policies - {BEFORE_CREATION})
    return replace(Target.of(body, hook.origin), directives=directives)


def _differences(one: Any, other: Any, path: Path) -> Iterator[Path]:
    if isinstance(one, dict) and isinstance(other, dict):
        for name in one:
            yield from _differences(one[name], other.get(name), (*path, name))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        names = [item.get("name") if isinstance(item, dict) else None for item in one]
        for index, (item, twin) in enumerate(zip(one, other, strict=True)):
            name = names[index]
            is_named = isinstance(name, str) and names.count(name) == 1 and value_at(twin, ("name",)) == name
            yield from _differences(item, twin, (*path, Item.named(str(name)) if is_named else Item(str(index))))
    elif one != other:
        yield path


def _put(body: Any, path: Path, value: Any) -> None:
    holder, last = value_at(body, path[:-1]), path[-1]
    holder[last.index_in(holder) if isinstance(last, Item) else last] = value
