"""Where in the repository a field of a manifest is written."""

import re
from collections.abc import Iterable

from tiphys.model.documents import decode
from tiphys.model.errors import RenderError
from tiphys.model.manifest import Origin
from tiphys.sources.snapshot import Found


def place_of_field(field: str, origin: Origin, files: Iterable[Found]) -> Origin:
    """`field` is as the server names it: `spec.containers[0].image`.

    By its text, which also works for a template. If the manifest's own file lacks it, a patch or a values file has it.
    """
    names = re.sub(r"\[[^\]]*\]", "", field).split(".")
    for file in sorted(files, key=lambda file: file.path != origin.file):
        try:
            text = decode(file.entry.content())
        except RenderError:
            break  # the cache is gone
        if line := line_of_keys(names, text, origin.line if file.path == origin.file else 0):
            return Origin(file.path, line)
    return origin


def line_of_keys(names: list[str], text: str, first_line: int = 0) -> int:
    """Each key is looked for after the one before; one that is missing, as in a values file, is passed over."""
    lines_before = re.match(rf"(?:.*\n){{{max(first_line - 1, 0)}}}", text)
    start = position = lines_before.end() if lines_before else 0
    for name in names[:-1]:
        if parent := _key(name).search(text, position):
            position = parent.end()
    found = _key(names[-1]).search(text, position) or _key(names[-1]).search(text, start)
    return text.count("\n", 0, found.end()) + 1 if found else 0


def _key(name: str) -> re.Pattern[str]:
    return re.compile(rf"""(?:^|[\s{{,"'/]){re.escape(name)}(?:["']?[ \t]*:|$)""", re.MULTILINE)
