"""JSON as bytes: the form on the wire, and a fraction of the memory of Python objects. Owns orjson."""

from typing import Any

import orjson


def pack(value: Any) -> bytes:
    """Equal values give equal bytes."""
    # orjson hands back its whole buffer; the copy is only as long as the text.
    return bytes(memoryview(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)))


def unpack(data: bytes | bytearray | str) -> Any:
    """Raises ValueError for text that is not JSON."""
    return orjson.loads(data)


def to_json(value: Any) -> str:
    """For people to read."""
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def copy(body: dict[str, Any]) -> dict[str, Any]:
    copied: dict[str, Any] = orjson.loads(orjson.dumps(body))
    return copied
