"""A bare clone in the cache. Owns pygit2. Calls that use the network block, so make them from a thread."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pygit2
from pygit2.enums import FileMode, Option, RepositoryOpenFlag

from tiphys.host.folders import locked
from tiphys.model import limits
from tiphys.model.errors import RepositoryUnavailable
from tiphys.model.masking import mask_text

FOLDER, FILE, LINK, SUBMODULE = "folder", "file", "link", "submodule"
_TYPES: dict[int, str] = {FileMode.TREE: FOLDER, FileMode.LINK: LINK, FileMode.COMMIT: SUBMODULE}
# Each fetch adds a pack, and each pack slows every read. Past this many, the clone starts over.
_MOST_PACKS = 500

pygit2.option(Option.SET_SERVER_CONNECT_TIMEOUT, limits.GIT_CONNECT_SECONDS * 1000)
pygit2.option(Option.SET_SERVER_TIMEOUT, limits.GIT_SILENCE_SECONDS * 1000)
pygit2.option(Option.SET_CACHE_MAX_SIZE, 16 * limits.MIB)


class Entry(NamedTuple):
    type: str
    id: str


class CloneDamaged(RepositoryUnavailable):
    """The cache lost objects while they were being read."""


class _Callbacks(pygit2.RemoteCallbacks):
    def certificate_check(self, certificate: None, valid: bool, host: bytes) -> bool:
        # Left to itself, pygit2 accepts any SSH host key.
        return valid

    def credentials(self, url: str, username_from_url: str | None, allowed_types: Any) -> Any:
        raise pygit2.GitError("it asks for credentials, and Tiphys does not read repository Secrets")


class Clone:
    def __init__(self, url: str, cache: Path) -> None:
        self.url = url
        self._folder = cache / "git" / hashlib.sha256(url.encode()).hexdigest()[:24]
        self._reader: pygit2.Repository | None = None

    def list_refs(self) -> dict[str, str]:
        """Each ref of the remote with its commit; an annotated tag is followed."""
        with self._remote() as remote:
            heads = {head.name: str(head.oid) for head in remote.list_heads(_Callbacks(), proxy=True) if head.name}
        return {name: heads.get(f"{name}^{{}}", oid) for name, oid in heads.items() if not name.endswith("^{}")}

    def fetch(self, refs: list[str]) -> None:
        """`refs` are names, patterns or commit ids."""
        with self._remote() as remote:
            specs = [f"+{ref}:refs/fetched/{_local_name(ref)}" for ref in refs]
            remote.fetch(specs, callbacks=_Callbacks(), proxy=True)

    def find_commit(self, prefix: str) -> str | None:
        if not (self._folder / "HEAD").exists():
            return None
        try:
            found = self._read().get(prefix)
            return str(found.peel(pygit2.Commit).id) if found is not None else None
        except (pygit2.GitError, ValueError, KeyError, OSError):
            return None

    def root_of(self, commit: str) -> Entry:
        with self._reading() as repository:
            return Entry(FOLDER, str(repository[commit].peel(pygit2.Tree).id))

    def entries(self, folder: Entry) -> dict[str, Entry]:
        with self._reading() as repository:
            tree = repository[folder.id].peel(pygit2.Tree)
            return {
                (item.raw_name or b"").decode(errors="replace"): Entry(_TYPES.get(item.filemode, FILE), str(item.id))
                for item in tree
            }

    def size(self, file: Entry) -> int:
        """Without reading the file."""
        with self._reading() as repository:
            return int(repository.odb.read_header(file.id)[1])

    def content(self, file: Entry) -> bytes:
        with self._reading() as repository:
            return bytes(repository[file.id].read_raw())

    def discard(self) -> None:
        with locked(self._folder):
            self._start_over()

    def _start_over(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._reader = None

    def _open(self) -> pygit2.Repository:
        return pygit2.Repository(self._folder, RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE)

    def _read(self) -> pygit2.Repository:
        reader = self._reader = self._reader or self._open()
        return reader

    @contextmanager
    def _reading(self) -> Iterator[pygit2.Repository]:
        try:
            yield self._read()
        except (pygit2.GitError, KeyError, OSError) as error:
            raise CloneDamaged(f"the cached clone of {mask_text(self.url)} is incomplete: {error}") from None

    @contextmanager
    def _remote(self) -> Iterator[pygit2.Remote]:
        try:
            with locked(self._folder):
                repository = self._open_for_writing()
                yield repository.remotes.create_anonymous(self.url)
        except (pygit2.GitError, OSError, ValueError, KeyError) as error:
            raise RepositoryUnavailable(mask_text(f"cannot read the repository {self.url}: {error}")) from None

    def _open_for_writing(self) -> pygit2.Repository:
        if len(list(self._folder.glob("objects/pack/*.pack"))) > _MOST_PACKS:
            self._start_over()
        # We hold the folder's lock, so these were left by a process that was killed.
        for stale in self._folder.glob("**/*.lock"):
            stale.unlink()
        try:
            return self._open()
        except (pygit2.GitError, OSError, KeyError):
            self._start_over()
            return pygit2.init_repository(self._folder, bare=True)


def _local_name(ref: str) -> str:
    """Flat names, so that a branch `a` never clashes with an earlier `a/b`."""
    if ref.endswith("/*"):
        return f"all-{ref.split('/')[1]}/*"
    return hashlib.sha256(ref.encode()).hexdigest()[:24]


def commit_as_new_repository(folder: Path, message: str) -> None:
    """Make `folder` a repository whose branch main holds its files."""
    repository = pygit2.init_repository(folder, initial_head="main")
    repository.index.add_all()
    repository.index.write()
    author = pygit2.Signature("Tiphys sandbox", "sandbox@tiphys.invalid")
    repository.create_commit("HEAD", author, author, message, repository.index.write_tree(), [])
