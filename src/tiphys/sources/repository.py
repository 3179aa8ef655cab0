"""One remote repository: its refs and commits, shared by every app that uses it."""

import asyncio
import contextlib
import difflib
import re
import time
from collections.abc import Callable
from pathlib import Path

from tiphys.host.concurrency import in_thread
from tiphys.model.errors import InvalidSpec, RenderError, RepositoryUnavailable
from tiphys.model.masking import mask_text
from tiphys.sources.git import Clone
from tiphys.sources.tree import Snapshot

_ADDRESS = re.compile(r"(https?|ssh|git|file)://.+|/.*|[\w.-]+@[\w.-]+:.+")
_COMMIT = re.compile(r"[0-9a-fA-F]{7,40}")
# A burst of new apps shares listings this far apart, in place of making one each.
_SECONDS_BETWEEN_LISTINGS = 0.1


class Repository:
    def __init__(self, url: str, cache: Path, on_change: Callable[["Repository"], None]) -> None:
        if not _ADDRESS.fullmatch(url):
            raise InvalidSpec(f"repoURL {mask_text(url)!r} is not an https, http, ssh, git or file address")
        self.url = url
        self.listed_at = -1.0  # when the last listing began, on the monotonic clock
        self.failures = 0  # in a row
        self._clone = Clone(url, cache)
        self._on_change = on_change
        self._refs: dict[str, str] = {}
        self._error = ""
        self._network = asyncio.Lock()
        self._snapshots: dict[str, Snapshot] = {}
        self._searched_at: dict[str, float] = {}

    async def list_refs(self, after: float) -> None:
        """Make sure that the refs were listed after the monotonic time `after`. A failure is kept for `resolve`."""
        if self.listed_at >= after:
            return
        async with self._network:
            if self.listed_at >= after:
                return
            await asyncio.sleep(self.listed_at + _SECONDS_BETWEEN_LISTINGS - time.monotonic())
            began, before = time.monotonic(), (self._refs, self._error)
            try:
                self._refs = await in_thread(self._clone.list_refs)
                self._error, self.failures = "", 0
            except RepositoryUnavailable as error:
                self._note_failure(error)
            self.listed_at = began
        if (self._refs, self._error) != before:
            self._on_change(self)

    def listed_commit(self, revision: str) -> str | None:
        """What `revision` meant at the last listing, if that succeeded."""
        if _is_full_id(revision):
            return revision.lower()
        ref = self._ref_named(revision)
        return self._refs[ref] if ref and not self._error else None

    async def resolve(self, revision: str, listed_after: float) -> Snapshot:
        """The commit that `revision` names, fetched if need be."""
        if _is_full_id(revision) and (snapshot := self._cached(revision.lower())):
            return snapshot
        await self.list_refs(listed_after)
        self._raise_if_down()
        if ref := self._ref_named(revision):
            return await self._follow(ref)
        if _COMMIT.fullmatch(revision) and (snapshot := await self._search(revision.lower())):
            return snapshot
        raise RenderError(self._describe_unknown(revision))

    async def discard_clone(self) -> None:
        async with self._network:
            self._snapshots.clear()
            self._searched_at.clear()
            await in_thread(self._clone.discard)

    async def _follow(self, ref: str) -> Snapshot:
        commit = self._refs[ref]
        if snapshot := self._cached(commit) or await self._fetch(commit, [ref]):
            return snapshot
        # It was force-pushed between the listing and the fetch.
        await self.list_refs(time.monotonic())
        commit = self._refs.get(ref, commit)
        if snapshot := await self._fetch(commit, [ref]):
            return snapshot
        raise RepositoryUnavailable(f"{ref} of {mask_text(self.url)} did not bring the commit {commit}")

    async def _search(self, prefix: str) -> Snapshot | None:
        if (snapshot := self._cached(prefix)) or self._searched_at.get(prefix) == self.listed_at:
            return snapshot
        snapshot = await self._fetch(prefix, ["refs/heads/*", "refs/tags/*"])
        if not snapshot and _is_full_id(prefix):
            # A commit of a pull request is on no branch. A server may refuse to send it, which is no outage.
            with contextlib.suppress(RepositoryUnavailable):
                await in_thread(lambda: self._clone.fetch([prefix]))
            snapshot = self._cached(prefix)
        if not snapshot:
            self._searched_at[prefix] = self.listed_at
        return snapshot

    async def _fetch(self, commit: str, refs: list[str]) -> Snapshot | None:
        async with self._network:
            if snapshot := self._cached(commit):
                return snapshot
            self._raise_if_down()
            try:
                await in_thread(lambda: self._clone.fetch(refs))
            except RepositoryUnavailable as error:
                self._note_failure(error)
                self._on_change(self)
                raise
            return self._cached(commit)

    def _cached(self, prefix: str) -> Snapshot | None:
        if prefix not in self._snapshots:
            if not (commit := self._clone.find_commit(prefix)):
                return None
            if len(self._snapshots) >= 16:
                del self._snapshots[next(iter(self._snapshots))]
            self._snapshots[prefix] = Snapshot(self._clone, commit)
        return self._snapshots[prefix]

    def _ref_named(self, revision: str) -> str | None:
        names = (revision, f"refs/heads/{revision}", f"refs/tags/{revision}", f"refs/{revision}")
        return next((name for name in names if name in self._refs), None)

    def _note_failure(self, error: RepositoryUnavailable) -> None:
        self._error = str(error)
        self.failures += 1

    def _raise_if_down(self) -> None:
        if self._error:
            raise RepositoryUnavailable(self._error)

    def _describe_unknown(self, revision: str) -> str:
        problem = f"{mask_text(self.url)} has no branch, tag or commit {revision!r}"
        if re.search(r"[*^~<>= ]|\.x\b", revision):
            return f"{problem}; version ranges are not supported by Tiphys"
        names = [ref.split("/", 2)[2] for ref in self._refs if ref.startswith(("refs/heads/", "refs/tags/"))]
        similar = difflib.get_close_matches(revision, names[:1000], 3, 0.3)
        return f"{problem}; it has {', '.join(similar)}" if similar else problem


def _is_full_id(revision: str) -> bool:
    return len(revision) == 40 and _COMMIT.fullmatch(revision) is not None
