"""Where in the repository a field of a manifest is written."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from tiphys.model.documents import decode
from tiphys.model.errors import RenderError
from tiphys.model.manifest import IN_APPLICATION, Origin
from tiphys.model.objects import Json, dig, maps_at
from tiphys.model.outline import Node, outline
from tiphys.model.paths import ABSENT, Item, Path, value_at
from tiphys.sources.snapshot import Found

_VALUE = re.compile(r"\.Values((?:\.\w+)+)")
_KUSTOMIZE_SETTERS = {"replicas": ("replicas", "count"), "image": ("images", "newTag")}


class Places:
    """For the files of one render. It gives the line that decides a value: an overlay's, or one in a values file."""

    def __init__(self, files: Iterable[Found], sources: Iterable[Json] = ()) -> None:
        self._sources = list(sources)
        self._files = {file.path: file for file in files}
        self._outlines: dict[str, list[Node]] = {}

    def of(self, body: Json, origin: Origin, path: Path) -> Origin:
        if path and (setting := next(self._overrides(body, path), "")):
            return Origin(f"{IN_APPLICATION}{setting}")
        try:
            if origin.line:
                return self._in_manifests(body, origin, path)
            return self._in_template(body, origin, path)
        except RenderError:  # the cache is gone
            return origin

    def _overrides(self, body: Json, path: Path) -> Iterator[str]:
        for options in (source.get("kustomize") for source in self._sources):
            if path[-1] == "image" and any(
                str(one).endswith(str(value_at(body, path))) for one in dig(options, "images") or ()
            ):
                yield "kustomize.images"
            named = (str(one.get("name")) for one in maps_at(options, "replicas"))
            if path == ("spec", "replicas") and any(name in body["metadata"].get("name", "") for name in named):
                yield "kustomize.replicas"

    def _in_manifests(self, body: Json, origin: Origin, path: Path) -> Origin:
        own = next((node for node in reversed(self._outline(origin.file)) if node.line <= origin.line), None)
        if not own or not path or own.at("kind") != body["kind"]:
            return origin
        wanted, (node, is_there) = value_at(body, path), own.follow(path)
        if is_there and (isinstance(wanted, dict | list) or node.value == wanted or body["kind"] == "Secret"):
            return Origin(origin.file, node.line)
        if body["kind"] == "Secret" and (text := own.follow(("stringData", *path[1:])))[1]:
            return Origin(origin.file, text[0].line)
        overlays = self._overlays(body, origin, _by_names(body, path), wanted) if self._is_kustomized() else iter(())
        return next(overlays, Origin(origin.file, node.line))

    def _overlays(self, body: Json, origin: Origin, path: Path, wanted: Any) -> Iterator[Origin]:
        name = body["metadata"].get("name", "")
        for file in (file for file in self._files if file != origin.file and file.endswith((".yaml", ".yml", ".json"))):
            for document in self._outline(file):
                node, is_there = document.follow(path)
                is_patch = document.at("kind") == body["kind"] and str(document.at("metadata", "name")) in name
                if is_patch and is_there and (isinstance(wanted, dict | list) or node.value == wanted):
                    yield Origin(file, node.line)
                section, setter = _KUSTOMIZE_SETTERS.get(str(path[-1]), ("", ""))
                entries = document.at(section)
                for entry in entries if isinstance(entries, list) else ():
                    is_about = setter == "newTag" or str(entry.at("name")) in name
                    found = entry.child(setter)
                    if is_about and found and str(wanted).rpartition(":")[2] == str(found.value):
                        yield Origin(file, found.line)

    def _in_template(self, body: Json, origin: Origin, path: Path) -> Origin:
        text = self._text(origin.file)
        kind = re.search(rf"^kind: *[\"']?{re.escape(body['kind'])}\b", text, re.MULTILINE)
        first_line = text.count("\n", 0, text.rfind("\n---", 0, kind.start()) + 1) + 1 if kind else 0
        names, line = [step for step in path if isinstance(step, str)], 0
        while names and not (line := line_of_keys(names, text, first_line)):
            names.pop()  # the rest may come from a block of values
        if not line:
            return Origin(origin.file, first_line)
        rest = tuple(step for step in path if isinstance(step, str))[len(names) :]
        written = "".join(text.splitlines()[line - 1 : line + bool(rest)])
        return next(self._values(_VALUE.findall(written), rest, value_at(body, path)), Origin(origin.file, line))

    def _values(self, references: list[str], rest: Path, wanted: Any) -> Iterator[Origin]:
        """The Application's own settings count most, then its last values file."""
        charts = [source["helm"] for source in self._sources if isinstance(source.get("helm"), dict)]
        patterns = [
            "values.yaml",
            *(posixpath.basename(str(one)) for helm in charts for one in helm.get("valueFiles") or ()),
        ]
        files = [
            file
            for pattern in reversed(patterns)
            for file in self._files
            if fnmatchcase(posixpath.basename(file), pattern)
        ]
        for reference in reversed(references):
            steps = (*reference.split(".")[1:], *rest)
            for helm in charts:
                if any(one.get("name") == ".".join(map(str, steps)) for one in maps_at(helm, "parameters")):
                    yield Origin(f"{IN_APPLICATION}helm.parameters")
                inline = any(node.follow(steps)[1] for node in outline(str(helm.get("values") or "")))
                if inline or value_at(helm.get("valuesObject"), steps) is not ABSENT:
                    yield Origin(f"{IN_APPLICATION}helm.{'values' if inline else 'valuesObject'}")
            for file in files:
                for document in self._outline(file):
                    node, is_there = document.follow(steps)
                    if is_there and node.value not in ("", None) and str(node.value) in str(wanted):
                        yield Origin(file, node.line)

    def _is_kustomized(self) -> bool:
        return any("kustomization" in file.lower() for file in self._files)

    def _text(self, file: str) -> str:
        return decode(self._files[file].entry.content()) if file in self._files else ""

    def _outline(self, file: str) -> list[Node]:
        if file not in self._outlines:
            self._outlines[file] = outline(self._text(file))
        return self._outlines[file]


def _by_names(body: Json, path: Path) -> Path:
    """A patch lists only some items, so an index means nothing in it."""
    named = list(path)
    for at, step in enumerate(path):
        item = value_at(body, path[: at + 1]) if isinstance(step, Item) and not step.keys else None
        if isinstance(item, dict) and isinstance(item.get("name"), str):
            named[at] = Item.named(item["name"])
    return tuple(named)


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
