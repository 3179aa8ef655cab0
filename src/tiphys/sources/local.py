"""A folder on this machine, read as if it were a commit. Only what a render asks for is read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tiphys.model.errors import RenderError
from tiphys.model.logins import Login
from tiphys.sources.git import FILE, FOLDER, LINK, Clone, Entry
from tiphys.sources.snapshot import Snapshot

LOCAL = "local files"  # in place of a revision; no ref has a space in its name


class _LocalEntry(Entry):
    """Its id is its path. A link is not followed here, so the snapshot keeps it within the top folder."""

    def entries(self) -> dict[str, Entry]:
        with _reading(self.id), os.scandir(self.id) as found:
            return {
                one.name: _LocalEntry(
                    LINK if one.is_symlink() else FOLDER if one.is_dir() else FILE, one.path, self.clone
                )
                for one in found
                if one.name != ".git" and (one.is_symlink() or one.is_dir() or one.is_file())
            }

    def size(self) -> int:
        with _reading(self.id):
            return Path(self.id).lstat().st_size

    def content(self) -> bytes:
        with _reading(self.id):
            return os.fsencode(Path(self.id).readlink()) if self.type == LINK else Path(self.id).read_bytes()


class LocalSnapshot(Snapshot):
    def __init__(self, top: Path) -> None:
        clone = Clone(str(top), Login(), top)  # never opened
        super().__init__(clone, LOCAL, LOCAL, {})
        self._top = _LocalEntry(FOLDER, str(top), clone)

    @property
    def root(self) -> Entry:
        return self._top


def locate(folder: Path, path: str) -> tuple[Path, str]:
    """The top of the repository, and the app's path in it. `folder` is either of the two."""
    folder, wanted = folder.resolve(), Path(path).parts
    top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
    if wanted and (folder / path).is_dir() and (top == folder or folder.parts[-len(wanted) :] != wanted):
        return folder, path
    if wanted and folder.parts[-len(wanted) :] == wanted:
        return folder.parents[len(wanted) - 1], path
    return (top, str(folder.relative_to(top))) if top else (folder, ".")


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RenderError(f"cannot read it: {error.strerror}", path) from None
