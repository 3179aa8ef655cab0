"""The folders and files that a Git generator names."""

import asyncio
import posixpath
from collections.abc import Iterator

from tiphys.engine.app_sets import params
from tiphys.engine.app_sets.patterns import fits_directory, fits_file, fits_name, fixed_start
from tiphys.host.concurrency import in_thread
from tiphys.model import limits
from tiphys.model.errors import LimitExceeded
from tiphys.model.objects import Json
from tiphys.model.packed import pack
from tiphys.sources.git import FOLDER, SUBMODULE, CloneDamaged, Entry
from tiphys.sources.remotes import Reference, Resolver, check_reachable_from
from tiphys.sources.snapshot import Found
from tiphys.sources.tree import Tree

_MOST_SEARCHED = 500_000


class GitReader:
    """For one generation, which sees each revision at one commit."""

    def __init__(self, resolver: Resolver, *, nested: bool, new_globbing: bool) -> None:
        self.commits: dict[Reference, str] = {}
        self._resolver, self._nested, self._new_globbing = resolver, nested, new_globbing
        self._trees: dict[Reference, Tree] = {}
        self._read: dict[bytes, list[Json]] = {}

    async def params(self, settings: Json) -> list[Json]:
        if (key := pack(settings)) not in self._read:
            tree = await self._tree(Reference(settings["repoURL"], settings.get("revision") or "HEAD"))
            read = self._directories if settings.get("directories") else self._files
            try:
                self._read[key] = await in_thread(lambda: read(tree, settings, settings.get("pathParamPrefix", "")))
            except CloneDamaged as damage:
                await self._resolver.remotes.repair(damage.clone)
                raise
        return self._read[key]

    async def _tree(self, reference: Reference) -> Tree:
        loop = asyncio.get_running_loop()

        def mount(url: str, commit: str) -> Entry:
            check_reachable_from(url, reference.url)
            resolving = self._resolver.resolve(Reference(url, commit, named_by=reference.url))
            return asyncio.run_coroutine_threadsafe(resolving, loop).result().root

        if reference not in self._trees:
            snapshot = await self._resolver.resolve(reference)
            self._trees[reference] = Tree(snapshot, reference.url, limits.MANIFEST_BYTES, mount)
            self.commits[reference] = snapshot.commit
        return self._trees[reference]

    def _directories(self, tree: Tree, settings: Json, prefix: str) -> list[Json]:
        included, excluded = _split(settings["directories"])
        found = {path for pattern in included for path in _folders(tree, pattern)}
        kept = [path for path in sorted(found) if not any(fits_directory(pattern, path) for pattern in excluded)]
        return [params.of_directory(path, prefix, nested=self._nested) for path in kept]

    def _files(self, tree: Tree, settings: Json, prefix: str) -> list[Json]:
        def fits(path: str, patterns: list[str]) -> bool:
            return any(fits_file(pattern, path, new_globbing=self._new_globbing) for pattern in patterns)

        included, excluded = _split(settings["files"])
        starts = filter(None, map(tree.find, set(map(fixed_start, included))))
        paths = {path for start in starts for path in _files_in(tree, start) if fits(path, included)}
        files = [tree.file(path, "the generator") for path in sorted(paths) if not fits(path, excluded)]
        return [
            one for file in files for one in params.of_file(file.path, tree.read(file), prefix, nested=self._nested)
        ]


def _split(patterns: list[Json]) -> tuple[list[str], list[str]]:
    included = [entry["path"] for entry in patterns if not entry.get("exclude")]
    return included, [entry["path"] for entry in patterns if entry.get("exclude")]


def _folders(tree: Tree, pattern: str) -> list[str]:
    """Hidden folders and links are passed over."""
    paths = [""]
    for step in pattern.split("/"):
        paths = [
            posixpath.join(folder.path, name)
            for folder in filter(None, map(tree.find, paths))
            for name, entry in tree.snapshot.entries(folder.entry).items()
            if entry.type in (FOLDER, SUBMODULE) and not name.startswith(".") and fits_name(step, name)
        ]
        _check_size(len(paths), pattern)
    return paths


def _files_in(tree: Tree, start: Found) -> Iterator[str]:
    """Like `git ls-files`, it does not look into submodules."""
    pending, count = [(start.path, start.entry)], 0
    while pending:
        path, entry = pending.pop()
        _check_size(count := count + 1, start.path)
        if entry.type == FOLDER:
            pending += ((posixpath.join(path, name), item) for name, item in tree.snapshot.entries(entry).items())
        elif entry.type != SUBMODULE:
            yield path


def _check_size(count: int, where: str) -> None:
    if count > _MOST_SEARCHED:
        raise LimitExceeded(f"the search goes through more than the limit of {_MOST_SEARCHED:,} paths", where)
