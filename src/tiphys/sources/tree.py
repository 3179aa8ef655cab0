"""The files of one commit. Every read from a repository goes through here, and cannot leave it."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from tiphys.model import limits
from tiphys.model.errors import LimitExceeded, RenderError
from tiphys.sources.git import FILE, FOLDER, LINK, SUBMODULE, Clone, Entry

_LONGEST_LINK = 4096
_DEEPEST_FOLDER = 100


class Found(NamedTuple):
    path: str  # as it was asked for
    real_path: str  # with links followed
    entry: Entry

    @property
    def is_file(self) -> bool:
        return self.entry.type == FILE

    @property
    def is_folder(self) -> bool:
        return self.entry.type == FOLDER


Inputs = dict[str, Found | None]


def _without_folder_content(found: Found | None) -> Found | None:
    """What is in a folder matters only to a render that lists it."""
    return found._replace(entry=Entry(FOLDER, "")) if found and found.is_folder else found


def join(folder: str, relative: str) -> str:
    """A path from the top of the repository, which is the empty path."""
    path = posixpath.normpath(posixpath.join(folder, relative))
    if path == ".." or path.startswith(("../", "/")):
        raise RenderError(f"{relative} is outside the repository", folder)
    return "" if path == "." else path


class Snapshot:
    def __init__(self, clone: Clone, commit: str) -> None:
        self.clone = clone
        self.commit = commit
        self._folders: dict[str, dict[str, Entry]] = {}
        self._root: Entry | None = None

    def entries(self, folder: Entry) -> dict[str, Entry]:
        if folder.id not in self._folders:
            self._folders[folder.id] = self.clone.entries(folder)
        return self._folders[folder.id]

    def find(self, path: str) -> Found | None:
        self._root = self._root or self.clone.root_of(self.commit)
        walked: list[tuple[str, Entry]] = [("", self._root)]
        pending, hops = path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            where, current = walked[-1]
            if current.type != FOLDER:
                return None
            if name == "..":
                walked.pop()
                if not walked:
                    raise RenderError("this link points outside the repository", path)
            elif name not in ("", "."):
                if not (entry := self.entries(current).get(name)):
                    return None
                if entry.type == SUBMODULE:
                    raise RenderError("submodules are not supported by Tiphys", posixpath.join(where, name))
                if entry.type != LINK:
                    walked.append((posixpath.join(where, name), entry))
                elif (hops := hops + 1) > limits.LINK_HOPS:
                    raise RenderError("its links form a loop", path)
                else:
                    pending += self._link_target(entry, path).split("/")[::-1]
        return Found(path, *walked[-1])

    def has(self, inputs: Inputs) -> bool:
        """Whether a render that read `inputs` would read the same here."""
        found_now = ((self.find(path), noted) for path, noted in inputs.items())
        return all(noted in (found, _without_folder_content(found)) for found, noted in found_now)

    def _link_target(self, link: Entry, path: str) -> str:
        if self.clone.size(link) > _LONGEST_LINK:
            raise RenderError("this link is malformed", path)
        target = self.clone.content(link).decode(errors="replace")
        if target.startswith("/"):
            raise RenderError("this link points outside the repository", path)
        return target


class Tree:
    """One render's view of a commit. It notes each path asked for: while those stay the same, so does the render."""

    def __init__(self, snapshot: Snapshot, most_bytes: int) -> None:
        self.inputs: Inputs = {}
        self.repeatable = True
        self._snapshot = snapshot
        self._most_bytes = most_bytes
        self._sizes: dict[str, int] = {}
        self._bytes = 0
        self._walked = 0

    def find(self, path: str) -> Found | None:
        self.repeatable, before = False, self.repeatable
        found = self._snapshot.find(path)
        self.repeatable = before  # an error above leaves no input that a later commit could be checked against
        self.inputs.setdefault(path, _without_folder_content(found))
        return found

    def walk(self, folder: Found, *, recurse: bool = True) -> Iterator[tuple[str, str]]:
        """The path and type of each entry that is not a folder, in order. Links are left for `find` to follow."""
        self.inputs[folder.path] = folder
        return self._walk(folder, recurse)

    def _walk(self, folder: Found, recurse: bool) -> Iterator[tuple[str, str]]:
        if folder.path.count("/") > _DEEPEST_FOLDER:
            raise LimitExceeded(f"folders nest deeper than the limit of {_DEEPEST_FOLDER}", folder.path[:200])
        for name, entry in sorted(self._snapshot.entries(folder.entry).items()):
            path = posixpath.join(folder.path, name)
            self._walked += 1
            if self._walked > limits.SOURCE_FILES:
                raise LimitExceeded(f"the source has more than the limit of {limits.SOURCE_FILES} files", folder.path)
            if "/" in name or name in (".", ".."):
                raise RenderError("this file name is not allowed", path)
            if entry.type != FOLDER:
                yield path, entry.type
            elif recurse:
                yield from self._walk(Found(path, posixpath.join(folder.real_path, name), entry), recurse)

    def reserve(self, file: Found) -> None:
        """Count a file against the limit, without reading it."""
        if file.path not in self._sizes:
            self._sizes[file.path] = size = self._snapshot.clone.size(file.entry)
            self._bytes += size
        if self._bytes > self._most_bytes:
            largest = max(self._sizes, key=self._sizes.__getitem__)
            raise LimitExceeded(
                f"the app's files are larger than the limit of {limits.in_mib(self._most_bytes)};"
                f" this one is the largest, at {limits.in_mib(self._sizes[largest])}",
                largest,
            )

    def read(self, file: Found) -> bytes:
        self.reserve(file)
        return self._snapshot.clone.content(file.entry)
