"""The one place where secrets are taken out of objects, messages and URLs."""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tiphys.model.objects import LAST_APPLIED, Json, annotations_of
from tiphys.model.packed import copy, pack

MASK = "********"

_VALUE_FIELDS = ("data", "stringData")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*:[^/\s]*(?=@)|(?:(?<=http://)|(?<=https://))[^/\s]+(?=@)")
_SHORTEST_SUBSTRING = 4


def is_secret(body: Json) -> bool:
    return body.get("kind") == "Secret" and body.get("apiVersion") == "v1"


def holds_secret_value(path: tuple[object, ...]) -> bool:
    """Whether this path into a Secret is, or contains, one of its values."""
    return path[0] in _VALUE_FIELDS or LAST_APPLIED in path


def mask_object(body: Json) -> Json:
    """For output: a Secret with its values hidden, or an Application without the login in its URLs."""
    if not is_secret(body):
        return dict(mask_logins(body)) if body.get("kind") == "Application" else body
    masked: Json = copy(body)
    for field in _VALUE_FIELDS:
        if values := masked.get(field):
            masked[field] = dict.fromkeys(values, MASK) if isinstance(values, dict) else MASK
    if LAST_APPLIED in annotations_of(masked):
        masked["metadata"]["annotations"][LAST_APPLIED] = MASK
    return masked


def secret_values(body: Json | None) -> Iterator[str]:
    """Each value of a Secret, in every spelling that an error might quote."""
    if not body or not is_secret(body):
        return
    for field in _VALUE_FIELDS:
        for text in _texts_in(body.get(field)):
            for spelling in (text, _decoded(text)):
                yield from (spelling, pack(spelling).decode()[1:-1], *spelling.splitlines())


def mask_text(text: str, secrets: Iterable[str] = ()) -> str:
    for secret in sorted({secret.strip() for secret in secrets} - {""}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SUBSTRING:
            text = text.replace(secret, MASK)
        else:
            text = re.sub(rf"(?<![\w.]){re.escape(secret)}(?![\w.])", MASK, text)
    return _URL_LOGIN.sub(MASK, text)


def mask_logins(value: Any) -> Any:
    """JSON with the login taken out of every URL in it."""
    if isinstance(value, dict):
        return {key: mask_logins(item) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_logins(item) for item in value]
    return mask_text(value) if isinstance(value, str) else value


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif value is not None:
        yield value if isinstance(value, str) else pack(value).decode()


def _decoded(text: str) -> str:
    try:
        return base64.b64decode(text, validate=True).decode()
    except ValueError:
        return ""
