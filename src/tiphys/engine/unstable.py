"""Fields that differ between two renders of one commit, such as a chart's random password."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tiphys.engine.targets import Desired, Target
from tiphys.model.directives import BEFORE_CREATION
from tiphys.model.live import LiveObject
from tiphys.model.masking import is_secret
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.paths import ABSENT, Item, Path, value_at

# Shorter random values, such as a digit, may be alike by chance.
_SHORTEST_SHARED = 6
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
    """With the live value of each unstable field. New fields and hooks that use such a value get the live one too."""
    bodies = {target.key: target.body for target in desired.resources + desired.hooks if target.key in desired.unstable}
    swaps: dict[str, str] = {}
    new: list[tuple[Json, Path]] = []
    for key, body in bodies.items():
        found = live[key].body if key in live else None
        for path in desired.unstable[key]:
            if (value := value_at(found, path)) is ABSENT:
                new.append((body, path))
            else:
                swaps |= _swap(_plain(body, path, value_at(body, path)), _plain(body, path, value))
                _put(body, path, value)
    for body, path in new:
        plain = _plain(body, path, value_at(body, path))
        if (swapped := _swapped(plain, swaps)) != plain:
            _put(body, path, base64.b64encode(swapped.encode()).decode() if _is_encoded(body, path) else swapped)
    resources = (Target.of(bodies[one.key], one.origin) if one.key in bodies else one for one in desired.resources)
    hooks = (
        _kept_hook(bodies[one.key], one) if one.key in bodies else Target.of(_swapped(one.body, swaps), one.origin)
        for one in desired.hooks
    )
    return replace(desired, resources=tuple(resources), hooks=tuple(hooks))


def _is_encoded(body: Json, path: Path) -> bool:
    return is_secret(body) and path[0] == "data"


def _plain(body: Json, path: Path, value: Any) -> Any:
    try:
        return base64.b64decode(value).decode() if _is_encoded(body, path) else value
    except (ValueError, TypeError):
        return None


def _swap(rendered: Any, live: Any) -> dict[str, str]:
    """The random part of a text, without the fixed words around it, and what is live in its place."""
    if not isinstance(rendered, str) or not isinstance(live, str):
        return {}
    start = _common_start(rendered, live)
    end = _common_start(rendered[start:][::-1], live[start:][::-1])
    old, new = (text[start : len(text) - end] for text in (rendered, live))
    return {old: new} if len(old) >= _SHORTEST_SHARED else {}


def _common_start(one: str, other: str) -> int:
    return next(
        (at for at, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs),
        min(len(one), len(other)),
    )


def _swapped(value: Any, swaps: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: _swapped(item, swaps) for name, item in value.items()}
    if isinstance(value, list):
        return [_swapped(item, swaps) for item in value]
    for old, new in swaps.items() if isinstance(value, str) else ():
        value = value.replace(old, new)
    return value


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
