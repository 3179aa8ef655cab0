"""One Git repository: its refs and commits, shared by every app that uses it."""

import contextlib
import difflib
import re
import time
from collections.abc import Callable
from pathlib import Path

from tiphys.host import tally
from tiphys.host.concurrency import in_thread
from tiphys.model.errors import InvalidSpec, NotInRepository, RepositoryUnavailable
from tiphys.model.masking import mask_text
from tiphys.sources.git import Entry
from tiphys.sources.remote import Address, Remote
from tiphys.sources.snapshot import Snapshot
from tiphys.sources.versions import highest_match, is_range

_ADDRESS = re.compile(r"(https?|ssh|git|file)://.+|/.*|\w[\w.-]*@[\w.-]+:.+")
_COMMIT = re.compile(r"[0-9a-fA-F]{7,40}")
_BRANCHES, _TAGS = "refs/heads/", "refs/tags/"


class Repository(Remote):
    def __init__(self, address: Address, cache: Path, on_change: Callable[[Remote], None]) -> None:
        if not _ADDRESS.fullmatch(address.url):
            raise InvalidSpec(f"repoURL {mask_text(address.url)!r} is not an https, http, ssh, git or file address")
        super().__init__(address, cache, on_change)
        self._searched_at: dict[str, float] = {}
        self._ranges: dict[str, str | None] = {}
        self._submodules: dict[str, Entry] = {}

    async def resolve(self, revision: str, listed_after: float) -> Snapshot:
        if _is_full_id(revision) and (snapshot := self._cached(revision.lower())):
            return snapshot
        self.is_followed = True
        await self.relist(listed_after)
        self._raise_if_down()
        if ref := self._ref_named(revision):
            return await self._follow(ref)
        if _COMMIT.fullmatch(revision) and (snapshot := await self._search(revision.lower())):
            return snapshot
        raise NotInRepository(self._describe_unknown(revision))

    def listed_commit(self, revision: str) -> str | None:
        return self._listing.get(self._ref_named(revision) or "")

    def warning_about(self, revision: str) -> str:
        if _BRANCHES + revision in self._listing and _TAGS + revision in self._listing:
            return (
                f"{revision} is both a branch and a tag of {mask_text(self.address.url)}; the branch is used."
                f" Write {_BRANCHES}{revision} or {_TAGS}{revision}"
            )
        return ""

    def forget_downloads(self) -> None:
        super().forget_downloads()
        self._searched_at.clear()
        self._submodules.clear()

    def _list(self) -> dict[str, str]:
        tally.git_requests[self.address.url, "ls-remote"] += 1
        return self.clone.list_refs()

    async def _download(self, refs: list[str]) -> None:
        tally.git_requests[self.address.url, "fetch"] += 1
        await in_thread(lambda: self.clone.fetch(refs))

    async def _follow(self, ref: str) -> Snapshot:
        commit = self._listing[ref]
        if snapshot := self._cached(commit) or await self._fetch(commit, [ref]):
            return snapshot
        # It was force-pushed between the listing and the fetch.
        await self.relist(time.monotonic())
        commit = self._listing.get(ref, commit)
        if snapshot := await self._fetch(commit, [ref]):
            return snapshot
        raise RepositoryUnavailable(f"{ref} of {mask_text(self.address.url)} did not bring the commit {commit}")

    async def _search(self, prefix: str) -> Snapshot | None:
        if (snapshot := self._cached(prefix)) or self._searched_at.get(prefix) == self.listed_at:
            return snapshot
        snapshot = await self._fetch(prefix, [f"{_BRANCHES}*", f"{_TAGS}*"])
        if not snapshot and _is_full_id(prefix):
            # A commit of a pull request is on no branch. A server may refuse to send it, which is no outage.
            with contextlib.suppress(RepositoryUnavailable):
                await self._download([prefix])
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
                await self._download(refs)
            except RepositoryUnavailable as error:
                self._note_failure(error)
                raise
            return self._cached(commit)

    def _cached(self, prefix: str) -> Snapshot | None:
        if prefix in self._snapshots:
            return self._snapshots[prefix]
        commit = self.clone.find_commit(prefix)
        return self._keep(prefix, Snapshot(self.clone, commit, commit, self._submodules)) if commit else None

    def _ref_named(self, revision: str) -> str | None:
        names = (revision, _BRANCHES + revision, _TAGS + revision, f"refs/{revision}")
        if ref := next((name for name in names if name in self._listing), None):
            return ref
        if not is_range(revision):
            return None
        question = f"{self.listed_at} {revision}"
        if question not in self._ranges:
            self._ranges = {asked: tag for asked, tag in self._ranges.items() if asked.startswith(f"{self.listed_at} ")}
            tags = (ref.removeprefix(_TAGS) for ref in self._listing if ref.startswith(_TAGS))
            self._ranges[question] = highest_match(revision, tags)
        return (tag := self._ranges[question]) and _TAGS + tag

    def _describe_unknown(self, revision: str) -> str:
        url = mask_text(self.address.url)
        if is_range(revision):
            return f"{url} has no tag in the range {revision!r}"
        names = [ref.split("/", 2)[2] for ref in self._listing if ref.startswith((_BRANCHES, _TAGS))]
        similar = difflib.get_close_matches(revision, names[:1000], 3, 0.3) or names[:3]
        return f"{url} has no branch, tag or commit {revision!r}" + (
            f"; it has {', '.join(similar)}" if similar else ""
        )


def _is_full_id(revision: str) -> bool:
    return len(revision) == 40 and _COMMIT.fullmatch(revision) is not None
