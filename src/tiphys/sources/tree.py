"""One render's handle on a commit."""

import posixpath
from collections.abc import Iterator

from tiphys.model import limits
from tiphys.model.errors import LimitExceeded, RenderError
from tiphys.sources.git import FOLDER, SUBMODULE
from tiphys.sources.snapshot import Found, Mount, Snapshot

_DEEPEST_FOLDER = 100

Inputs = dict[str, Found | None]


def has_inputs(snapshot: Snapshot, inputs: Inputs) -> bool:
    """Whether a render that read `inputs` would read the same in this snapshot."""
    try:
        found_now = ((snapshot.find(path), noted) for path, noted in inputs.items())
        return all(noted in (found, _without_folder_content(found)) for found, noted in found_now)
    except RenderError:
        return False


class Tree:
    """It notes each path asked for: while those stay the same, so does the render."""

    def __init__(self, snapshot: Snapshot, url: str, most_bytes: int, mount: Mount) -> None:
        self.snapshot, self.url = snapshot, url
        self.inputs: Inputs = {}
        self.repeatable = True
        self._most_bytes, self._mount = most_bytes, mount
        self._sizes: dict[str, int] = {}
        self._bytes = 0
        self._walked = 0

    def find(self, path: str) -> Found | None:
        try:
            found = self.snapshot.find(path, self._mount)
        except RenderError:
            self.repeatable = False  # there is no input that a later commit could be checked against
            raise
        self.inputs.setdefault(path, _without_folder_content(found))
        return found

    def file(self, path: str, named_in: str) -> Found:
        found = self.find(path)
        if not found or not found.is_file:
            raise RenderError(f"there is no such file, but {named_in} names it", path)
        return found

    def walk(self, folder: Found, *, recurse: bool = True) -> Iterator[str]:
        """The path of each file and link, in order. Links are left for `find` to follow."""
        self.inputs[folder.path] = folder
        return self._walk(folder, recurse)

    def reserve(self, file: Found) -> None:
        """Count a file against the limit, without reading it."""
        if file.path not in self._sizes:
            self._sizes[file.path] = size = file.entry.size()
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
        return file.entry.content()

    def _walk(self, folder: Found, recurse: bool) -> Iterator[str]:
        if folder.path.count("/") > _DEEPEST_FOLDER:
            raise LimitExceeded(f"folders nest deeper than the limit of {_DEEPEST_FOLDER}", folder.path[:200])
        for name, entry in sorted(self.snapshot.entries(folder.entry).items()):
            path = posixpath.join(folder.path, name)
            self._walked += 1
            if self._walked > limits.SOURCE_FILES:
                raise LimitExceeded(f"the source has more than the limit of {limits.SOURCE_FILES} files", folder.path)
            if "/" in name or name in (".", ".."):
                raise RenderError("this file name is not allowed", path)
            if entry.type not in (FOLDER, SUBMODULE):
                yield path
            elif recurse and entry.type == FOLDER:
                yield from self._walk(Found(path, posixpath.join(folder.real_path, name), entry), recurse)
            elif recurse and (submodule := self.find(path)):
                yield from self._walk(submodule, recurse)


def _without_folder_content(found: Found | None) -> Found | None:
    """What is in a folder matters only to a render that lists it."""
    return found._replace(entry=found.entry._replace(id="")) if found and found.is_folder else found
