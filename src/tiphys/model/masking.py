"""The one place where secrets are taken out of objects, messages and URLs."""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tiphys.model.objects import LAST_APPLIED, Json, annotations_of
from tiphys.model.packed import copy, pack

MASK = "********"

# All else is masked, so that a misspelt `stringdata` is too.
_PUBLIC_FIELDS = frozenset(("apiVersion", "kind", "metadata", "type", "immutable"))
_ADDRESS_FIELDS = ("repoURL", "valueFiles", "info", LAST_APPLIED)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*:[^/\s]*(?=@)|(?:(?<=http://)|(?<=https://))[^/\s]+(?=@)")
_SHORTEST_SUBSTRING = 4
# A shorter value in another object, such as a user's name, may be alike by chance.
SHORTEST_COPIED_SECRET = 8


def is_secret(body: Json) -> bool:
    return body.get("kind") == "Secret" and body.get("apiVersion") == "v1"


def holds_secret_value(path: tuple[object, ...]) -> bool:
    """Whether this path into a Secret is, or contains, one of its values."""
    return path[0] not in _PUBLIC_FIELDS or LAST_APPLIED in path


def mask_object(body: Json) -> Json:
    """For output: a Secret with its values hidden, or an Application without the login in its addresses."""
    if not _may_be_secret(body):
        return dict(mask_logins(body)) if body.get("kind") == "Application" else body
    masked = copy(body)
    for field in masked.keys() - _PUBLIC_FIELDS:
        masked[field] = dict.fromkeys(masked[field], MASK) if isinstance(masked[field], dict) else MASK
    if LAST_APPLIED in annotations_of(masked):
        masked["metadata"]["annotations"][LAST_APPLIED] = MASK
    return masked


def secret_values(body: Json | None) -> Iterator[str]:
    """Each value of a Secret, in every spelling that an error might quote."""
    if not body or not _may_be_secret(body):
        return
    for field in body.keys() - _PUBLIC_FIELDS:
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


def mask_logins(value: Any, *, is_address: bool = False) -> Any:
    """An Application, or a part of one, with the login taken out of the addresses of its sources and links."""
    if isinstance(value, dict):
        return {key: mask_logins(item, is_address=is_address or key in _ADDRESS_FIELDS) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_logins(item, is_address=is_address) for item in value]
    return mask_text(value) if is_address and isinstance(value, str) else value


def with_logins_of(stored: Any, edited: Any) -> Any:
    """`edited`, with the stored address wherever it has that very address masked."""
    if isinstance(stored, dict) and isinstance(edited, dict):
        return {key: with_logins_of(stored.get(key), item) for key, item in edited.items()}
    if isinstance(stored, list) and isinstance(edited, list):
        return [with_logins_of(stored[at] if at < len(stored) else None, item) for at, item in enumerate(edited)]
    return stored if isinstance(stored, str) and mask_text(stored) == edited else edited


def _may_be_secret(body: Json) -> bool:
    """A typo in its type does not make its values public."""
    return str(body.get("kind")).lower() in ("secret", "secrets") and "." not in str(body.get("apiVersion"))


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
