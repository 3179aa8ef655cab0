"""A bare clone in the cache. Owns pygit2. Calls that use the network block, so make them from a thread."""

import hashlib
import itertools
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pygit2
from pygit2.enums import FileMode, Option, RepositoryOpenFlag, SortMode

from tiphys.host.folders import locked
from tiphys.model import limits
from tiphys.model.errors import RepositoryUnavailable
from tiphys.model.logins import Login
from tiphys.model.masking import mask_text
from tiphys.sources.git_program import NO_CREDENTIALS, needs_program, run_git

FOLDER, FILE, LINK, SUBMODULE = "folder", "file", "link", "submodule"
_AUTHOR = re.compile(r"^author (.*) (\d{1,11}) [+-]\d+$", re.MULTILINE)
_TYPES: dict[int, str] = {FileMode.TREE: FOLDER, FileMode.LINK: LINK, FileMode.COMMIT: SUBMODULE}
# Each fetch adds a pack, and each pack slows every read. Past this many, the clone starts over.
_MOST_PACKS = 500
_SANDBOX_AUTHOR = ("Tiphys sandbox", "sandbox@tiphys.invalid")

pygit2.option(Option.SET_SERVER_CONNECT_TIMEOUT, limits.GIT_CONNECT_SECONDS * 1000)
pygit2.option(Option.SET_SERVER_TIMEOUT, limits.GIT_SILENCE_SECONDS * 1000)
pygit2.option(Option.SET_CACHE_MAX_SIZE, 16 * limits.MIB)
pygit2.option(Option.SET_MWINDOW_FILE_LIMIT, 32)  # or each pack that was ever read stays open


class Commit(NamedTuple):
    message: str
    author: str
    date: int


class Entry(NamedTuple):
    type: str
    id: str
    clone: "Clone"

    def entries(self) -> dict[str, "Entry"]:
        with self.clone.reading() as repository:
            return {
                (item.raw_name or b"").decode(errors="replace"): Entry(
                    _TYPES.get(item.filemode, FILE), str(item.id), self.clone
                )
                for item in repository[self.id].peel(pygit2.Tree)
            }

    def size(self) -> int:
        """Without reading the file."""
        with self.clone.reading() as repository:
            return int(repository.odb.read_header(self.id)[1])

    def content(self) -> bytes:
        with self.clone.reading() as repository:
            return bytes(repository[self.id].read_raw())


class CloneDamaged(RepositoryUnavailable):
    """The cache lost objects while they were being read."""

    def __init__(self, clone: "Clone", reason: Exception) -> None:
        super().__init__(f"the cached copy of {mask_text(clone.url)} is incomplete: {reason}")
        self.clone = clone


class _Anonymous(pygit2.RemoteCallbacks):
    def certificate_check(self, certificate: None, valid: bool, host: bytes) -> bool:
        return valid

    def credentials(self, url: str, username_from_url: str | None, allowed_types: Any) -> Any:
        raise pygit2.GitError(NO_CREDENTIALS)


class Clone:
    def __init__(self, url: str, login: Login, cache: Path) -> None:
        self.url = url
        self._login = login
        # What one project's credentials fetched is not there for another project to read.
        self._folder = cache / "git" / _digest(f"{login.project} {url}")
        self._reader: pygit2.Repository | None = None

    @property
    def objects(self) -> Path:
        """For another repository on this machine to borrow from."""
        return self._folder / "objects"

    def list_refs(self) -> dict[str, str]:
        """Each ref of the remote with its commit; an annotated tag is followed."""
        with self._writing() as repository:
            if needs_program(self.url, self._login):
                lines = self._run_git("ls-remote", "--", self.url).splitlines()
                heads = {name: oid for oid, _, name in (line.partition("\t") for line in lines)}
            else:
                listed = repository.remotes.create_anonymous(self.url).list_heads(_Anonymous(), proxy=True)
                heads = {head.name: str(head.oid) for head in listed if head.name}
        return {name: heads.get(f"{name}^{{}}", oid) for name, oid in heads.items() if not name.endswith("^{}")}

    def fetch(self, refs: list[str]) -> None:
        """`refs` are names, patterns or commit ids."""
        specs = [f"+{ref}:refs/fetched/{_local_name(ref)}" for ref in refs]
        with self._writing() as repository:
            if any(ref.endswith("/*") for ref in refs):
                # A branch `a` of an earlier fetch would be in the way of a new `a/b`.
                for folder in self._folder.glob("refs/fetched/all-*"):
                    shutil.rmtree(folder)
            if needs_program(self.url, self._login):
                self._run_git("fetch", "--quiet", "--no-tags", "--", self.url, *specs)
            else:
                repository.remotes.create_anonymous(self.url).fetch(specs, callbacks=_Anonymous(), proxy=True)

    def store(self, files: dict[str, bytes]) -> str:
        """Gives the id of a tree that holds them."""
        with self._writing() as repository:
            index = pygit2.Index()
            for path, content in files.items():
                index.add(pygit2.IndexEntry(path, repository.create_blob(content), FileMode.BLOB))
            return str(index.write_tree(repository))

    def find_commit(self, prefix: str) -> str | None:
        if not (self._folder / "HEAD").exists():
            return None
        try:
            with self.reading() as repository:
                found = repository.get(prefix)
                return str(found.peel(pygit2.Commit).id) if found is not None else None
        except (CloneDamaged, ValueError):
            return None

    def commits_between(self, old: str, new: str, most: int) -> list[str]:
        """A line for each, newest first."""
        with self.reading() as repository:
            walker = repository.walk(new, SortMode.TOPOLOGICAL)
            walker.hide(old)
            return [
                f"{str(commit.id)[:7]} {commit.message.partition(chr(10))[0]} ({commit.author.name})"
                for commit in itertools.islice(walker, most)
            ]

    def read_commit(self, commit: str) -> Commit:
        """From its raw bytes, so that no encoding that it names can fail."""
        with self.reading() as repository:
            headers, _, message = repository[commit].read_raw().decode(errors="replace").partition("\n\n")
        author = _AUTHOR.search(headers)
        return Commit(limits.shorten(message.strip()), *((author[1], int(author[2])) if author else ("", 0)))

    def root_of(self, commit: str) -> Entry:
        with self.reading() as repository:
            return Entry(FOLDER, str(repository[commit].peel(pygit2.Tree).id), self)

    def discard(self) -> None:
        with locked(self._folder):
            self._start_over()

    @contextmanager
    def reading(self) -> Iterator[pygit2.Repository]:
        try:
            reader = self._reader = self._reader or self._open()
            yield reader
        except (pygit2.GitError, KeyError, OSError) as error:
            raise CloneDamaged(self, error) from None

    @contextmanager
    def _writing(self) -> Iterator[pygit2.Repository]:
        try:
            with locked(self._folder):
                yield self._open_for_writing()
        except (pygit2.GitError, OSError, ValueError, KeyError) as error:
            raise RepositoryUnavailable(mask_text(f"cannot read the repository {self.url}: {error}")) from None

    def _open_for_writing(self) -> pygit2.Repository:
        if len(list(self._folder.glob("objects/pack/*.pack"))) > _MOST_PACKS:
            self._start_over()
        # We hold the folder's lock, so these were left by a process that was killed.
        for stale in self._folder.glob("refs/**/*.lock"):
            stale.unlink()
        try:
            return self._open()
        except (pygit2.GitError, OSError, KeyError):
            self._start_over()
            return pygit2.init_repository(self._folder, bare=True)

    def _start_over(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._reader = None

    def _open(self) -> pygit2.Repository:
        return pygit2.Repository(self._folder, RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE)

    def _run_git(self, *arguments: str) -> str:
        return run_git(self._folder, self.url, self._login, *arguments)


def file_patch(path: str, old: bytes, new: bytes, context: int) -> bytes:
    """As `git apply` takes it. The index line is left out, since it would state a mode that we do not know."""
    patch = pygit2.Patch.create_from(old, new, path, path, context_lines=context).data
    return re.sub(rb"\nindex .*", b"", patch, count=1)


def commit_as_new_repository(folder: Path, message: str) -> None:
    """Make `folder` a repository whose branch main holds its files."""
    repository = pygit2.init_repository(folder, initial_head="main")
    for key, value in zip(("user.name", "user.email"), _SANDBOX_AUTHOR, strict=True):
        if key not in repository.config:  # so that `git commit` works on a machine that has never made one
            repository.config[key] = value
    commit_all(folder, message)


def commit_all(folder: Path, message: str) -> None:
    repository = pygit2.Repository(folder)
    repository.index.add_all()
    repository.index.write()
    parents = [] if repository.head_is_unborn else [repository.head.target]
    author = pygit2.Signature(*_SANDBOX_AUTHOR)
    repository.create_commit("HEAD", author, author, message, repository.index.write_tree(), parents)


def _local_name(ref: str) -> str:
    """Flat names, so that a branch `a` never clashes with an earlier `a/b`."""
    return f"all-{ref.split('/')[1]}/*" if ref.endswith("/*") else _digest(ref)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
