"""Limits on input. docs/limits.md lists them for users."""

MIB = 2**20

MANIFEST_BYTES = 64 * MIB
NESTING = 200
ALIAS_CHARACTERS = 4 * MIB
SOURCE_FILES = 50_000
LINK_HOPS = 40
RENDER_SECONDS = 90
RENDER_MEMORY_BYTES = 2048 * MIB
GIT_CONNECT_SECONDS = 15
GIT_SILENCE_SECONDS = 30
WEBHOOK_BYTES = 25 * MIB
WEBHOOK_SECONDS = 30
MESSAGE_CHARACTERS = 4000


def shorten(text: str, most: int = MESSAGE_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def in_mib(size: int) -> str:
    return f"{size / MIB:.3g} MiB"
