"""The arguments and results of service functions, as JSON between a command and the server."""

import dataclasses
import types
from typing import Any, Union, get_args, get_origin, get_type_hints

from tiphys.engine.changes import ABSENT, Change, Edit
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.masking import mask_logins
from tiphys.model.paths import path_from_json, path_to_json


def to_wire(value: Any) -> Any:
    if isinstance(value, Application):
        return {"body": mask_logins(value.body), "is_guest": value.is_guest}
    if isinstance(value, Change):
        return value.to_json() | {"steps": path_to_json(value.path), "edit": to_wire(value.edit)}
    if dataclasses.is_dataclass(value):
        return {field.name: to_wire(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return list(map(to_wire, value)) if isinstance(value, list | tuple) else value


def from_wire(hint: Any, data: Any, where: str) -> Any:
    """Only a value of the hinted type, so that no request can pass a function what it does not expect."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, types.UnionType):
        return None if data is None and type(None) in arguments else from_wire(arguments[0], data, where)
    if hint is Change:
        live, desired = (data.get(side, ABSENT) for side in ("live", "desired"))
        return Change(
            path_from_json(data["steps"]), live, desired, data["manager"], data["edit"] and Edit(*data["edit"])
        )
    if origin in (list, tuple):
        return origin(from_wire(arguments[0], item, f"{where}[]") for item in _checked(data, list, where))
    if dataclasses.is_dataclass(hint) and isinstance(hint, type):
        fields = _checked(data, dict, where)
        return hint(
            **{name: from_wire(one, fields.get(name), f"{where}.{name}") for name, one in get_type_hints(hint).items()}
        )
    if isinstance(hint, type) and issubclass(hint, tuple):
        hints = get_type_hints(hint).values()
        if len(_checked(data, list, where)) != len(hints):
            raise TiphysError(f"{where} must have {len(hints)} items")
        return hint(*(from_wire(one, item, where) for one, item in zip(hints, data, strict=True)))
    if origin is float and type(data) is int:
        return data
    if origin not in (str, int, float, bool, dict, type(None)):
        raise TiphysError(f"{where} cannot be given to a server")
    return _checked(data, origin, where)


def _checked(data: Any, expected: type, where: str) -> Any:
    if type(data) is not expected:
        raise TiphysError(f"{where} must be of the type {expected.__name__}")
    return data
