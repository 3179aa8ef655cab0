"""Parameters on their way to a Go template, where the type of a value shows."""

from typing import Any

TEXT_MAP = "\0text map"  # the only key of a map that wraps a TextMap in JSON


class TextMap(dict[str, str]):
    """Go's map[string]string, in which `index` finds an empty text for a missing key."""


def as_go_holds(value: Any) -> Any:
    """Go reads every number in JSON as a float, and templates are written for that."""
    if isinstance(value, TextMap):
        return {TEXT_MAP: dict(value)}
    if isinstance(value, dict):
        return {name: as_go_holds(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(as_go_holds, value))
    return float(value) if type(value) is int else value
