"""Which characters of a document hold each value."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tiphys.model.yaml_scalars import as_key, resolve_plain
from tiphys.model.yaml_text import Mark, read_marks

_TO_DASH = re.compile(r"(?:\s|#.*|[&!]\S*)*-")
_TO_COLON = re.compile(r"\s*:")
_KEEPS_BLANK_LINES = re.compile(r"[^|>]*[|>]\d?\+")
# JSON writes some characters as surrogate pairs, which YAML refuses. Only the length matters here.
_SURROGATE = re.compile(r"\\u[dD](?=[89a-fA-F])")


@dataclass(slots=True)
class Span:
    kind: str
    start: int
    end: int
    style: str
    anchor: str
    key: str | None = None  # in a map
    head: int = 0  # where its entry starts: at its key or dash
    lead: int = 0  # just after its colon or dash
    is_shared: bool = False  # an alias names it
    children: list["Span"] = field(default_factory=list)

    @property
    def is_block(self) -> bool:
        return self.kind in ("map", "list") and self.style != "flow"

    def child(self, key: str) -> "Span | None":
        """Of a repeated key, the last counts."""
        return next((child for child in reversed(self.children) if child.key == key), None)

    def descendants(self) -> Iterator["Span"]:
        yield self
        for child in self.children:
            yield from child.descendants()


def read_spans(text: str) -> Span:
    """Of the document that `text` starts with. Raises ValueError."""
    marks = read_marks(_SURROGATE.sub(r"\\u0", text))
    return _read(next(marks), marks, text, {})


def line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def line_end(text: str, position: int) -> int:
    return text.index("\n", position)


def column(text: str, position: int) -> int:
    return position - line_start(text, position)


def starts_line(text: str, position: int) -> bool:
    return not text[line_start(text, position) : position].strip()


def indent_of_line(text: str, position: int) -> str:
    before = text[line_start(text, position) : position]
    return before.removesuffix(before.lstrip())


def _read(mark: Mark, marks: Iterator[Mark], text: str, anchors: dict[str, Span]) -> Span:
    span = Span(mark.kind, mark.start, mark.end, mark.style, mark.anchor, head=mark.start, lead=mark.start)
    if mark.kind == "alias":
        anchors.get(mark.anchor, span).is_shared = True
    elif mark.anchor:
        anchors[mark.anchor] = span
    if mark.style in ("|", ">"):
        span.end = _end_of_block_text(text, mark)
    if mark.kind not in ("map", "list"):
        return span
    while (inner := next(marks)).kind != "end":
        child = _read(inner, marks, text, anchors)
        if mark.kind == "map":
            key, child = child, _read(next(marks), marks, text, anchors)
            colon = _TO_COLON.match(text, key.end)
            child.key = inner.text if inner.style else as_key(resolve_plain(inner.text))
            child.head, child.lead = key.start, colon.end() if colon else key.end
        elif span.is_block and (dash := _TO_DASH.match(text, span.children[-1].end if span.children else span.start)):
            child.head, child.lead = dash.end() - 1, dash.end()
        span.children.append(child)
    span.end = span.children[-1].end if span.is_block else inner.end
    return span


def _end_of_block_text(text: str, mark: Mark) -> int:
    """The blank lines after it are layout, unless its header keeps them."""
    written = text[mark.start : mark.end]
    if _KEEPS_BLANK_LINES.match(written):
        return line_start(text, mark.end) - 1
    return line_end(text, mark.start + len(written.rstrip()))
