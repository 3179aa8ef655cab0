"""Text from Git or the cluster stays text: it mentions nobody, and cannot leave its place in JSON or in a URL."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, quote_plus

from tiphys.model.packed import pack, unpack

TEXT, JSON, FORM, PATH = "text", "json", "form", "path"

_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|<(?=users/)")
_ADDRESS = re.compile(r"https?://[^\s<>]*")
_ACTION = re.compile(
    r"""\{\{(?P<left>-\s)?(?P<code>(?>"(?:\\.|[^"\\])*"|`[^`]*`|'\\?.'|/\*.*?\*/|.)*?)(?P<right>\s-)?\}\}""", re.S
)
_PRINTS_NOTHING = re.compile(
    r"\s*(?:/\*|\$\w*\s*:?=|(?:if|else|end|range|with|define|block|template|break|continue)\b)"
)
_ENCODES_JSON = re.compile(r"[jJ]son|quote|\bjs\b|%q|\\\\")
_ENCODES_URL = re.compile(r"urlquery|QueryEscape|printf")


def without_mentions(text: str) -> str:
    """A space of no width, which no reader sees."""
    return _MENTION.sub("\\g<0>\u200b", text)


def for_slack(text: str) -> str:
    if _ADDRESS.fullmatch(text):
        return text
    return without_mentions(text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))


def in_all_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: in_all_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [in_all_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def in_actions(source: str, change: Callable[[str, bool], str]) -> str:
    """`change` is given the code of each action, and whether it prints."""

    def changed(action: re.Match[str]) -> str:
        code = change(action["code"], not _PRINTS_NOTHING.match(action["code"]))
        return "{{" + (action["left"] or "") + code + (action["right"] or "") + "}}"

    return _ACTION.sub(changed, source)


def render_escaped(source: str, form: str, mark: str, render: Callable[[str], str]) -> str:
    """Go's templates do not know what they write. So `mark`, which no data holds, is put around each action that
    prints, and what stands between two marks is escaped for the place where it turns out to be."""
    codes: list[str] = []

    def marked(action: re.Match[str]) -> str:
        if _PRINTS_NOTHING.match(action["code"]):
            return action[0]
        codes.append(action["code"])
        # Empty actions keep the trimming of white space.
        before, after = ('{{- ""}}' if action["left"] else ""), ('{{"" -}}' if action["right"] else "")
        return f"{before}{mark}{len(codes) - 1}:{action[0]}{mark}{after}"

    try:
        pieces = render(source if form == TEXT else _ACTION.sub(marked, source)).split(mark)
    except ValueError:
        render(source)  # fails likewise, and quotes the template as it was written
        raise
    is_json = form == JSON and "".join(pieces[::2]).lstrip().startswith(("{", "["))
    is_in_string = False
    for at, piece in enumerate(pieces):
        if at % 2 == 0:
            is_in_string ^= re.sub(r"\\.", "", piece).count('"') % 2 == 1
            continue
        index, _, text = piece.partition(":")
        code = codes[int(index)]
        pieces[at] = _in_json(text, code, is_in_string) if is_json else _in_url(text, code, form)
    return "".join(pieces)


def _in_json(text: str, code: str, is_in_string: bool) -> str:
    if is_in_string:
        return text if _ENCODES_JSON.search(code) and _is_json(f'"{text}"') else pack(text).decode()[1:-1]
    is_built_by_the_template = code.lstrip().startswith(('"', "`", "print", "ternary"))
    return text if not text or is_built_by_the_template or _is_json(text) else pack(text).decode()


def _in_url(text: str, code: str, form: str) -> str:
    if form not in (FORM, PATH) or _ENCODES_URL.search(code):
        return text
    return quote_plus(text) if form == FORM else quote(text)


def _is_json(text: str) -> bool:
    try:
        unpack(text)
    except ValueError:
        return False
    return True
