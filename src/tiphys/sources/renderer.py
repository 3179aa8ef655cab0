"""One app's renders, each kept for as long as the Git ids of what it read stay the same."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tiphys.host.concurrency import map_concurrently
from tiphys.model.errors import RenderError, RepositoryUnavailable
from tiphys.model.source import Source, SourceList
from tiphys.scripts.pool import Scripts
from tiphys.sources.git import CloneDamaged
from tiphys.sources.job import OWN, Capabilities, Job, Request, Resolved
from tiphys.sources.remotes import Reference, Resolver
from tiphys.sources.render import Rendered, render_source
from tiphys.sources.tree import Inputs, has_inputs
from tiphys.sources.workspace import Workspaces

_NOTHING = Rendered("", ())
_MOST_REPAIRS = 3
_DOWNLOAD_SECONDS = 3600


class Order(NamedTuple):
    """What to render."""

    request: Request
    sources: SourceList
    revisions: tuple[str, ...]  # in place of the sources' own, where not empty
    capabilities: Capabilities

    @property
    def references(self) -> list[Reference]:
        asked = dict(enumerate(self.revisions))
        return [
            Reference(
                source.url,
                asked.get(at) or source.revision,
                source.chart,
                "",
                source.passes_credentials and bool(source.chart),
            )
            for at, source in enumerate(self.sources.items)
        ]


@dataclass
class _Read:
    """What a render took from one repository."""

    commit: str  # the last one that the inputs were found to hold for
    inputs: Inputs | None  # None if only that commit will do


@dataclass(eq=False)
class _Cached:
    request: Request
    source: Source
    capabilities: Capabilities | None
    reads: dict[str | Reference, _Read]
    result: Rendered | RenderError
    expires_at: float
    downloads: list[str]


class Renderer:
    def __init__(self, workspaces: Workspaces, scripts: Scripts) -> None:
        self._workspaces, self._scripts = workspaces, scripts
        self._cached: list[_Cached] = []

    async def resolve(self, order: Order, resolver: Resolver) -> list[Resolved]:
        snapshots = await map_concurrently(resolver.resolve, order.references)
        return [Resolved(source.url, snapshot) for source, snapshot in zip(order.sources.items, snapshots, strict=True)]

    async def render(self, order: Order, resolved: Sequence[Resolved], resolver: Resolver) -> tuple[Rendered, ...]:
        """One for each source."""
        pinned = order._replace(revisions=tuple(found.snapshot.revision for found in resolved))
        for _ in range(_MOST_REPAIRS):
            try:
                return tuple([await self._render_one(order, at, resolved, resolver) for at in range(len(resolved))])
            except CloneDamaged as damage:
                await resolver.remotes.repair(damage.clone)
                resolved = await self.resolve(pinned, resolver)
        raise RepositoryUnavailable("the cache folder keeps losing files")

    async def recall(self, order: Order, resolved: Sequence[Resolved], resolver: Resolver) -> tuple[object, ...]:
        """What `render` would give without rendering; None for a source that it would have to."""
        results: list[object] = []
        for at, source in enumerate(order.sources.items):
            cached = await self._lookup(order, source, named_sources(order, at, resolved), resolver)
            results.append(cached and cached.result if source.has_manifests else _NOTHING)
        return tuple(results)

    def forget(self, *, only_errors: bool) -> None:
        self._cached = [cached for cached in self._cached if only_errors and isinstance(cached.result, Rendered)]

    async def _render_one(self, order: Order, at: int, resolved: Sequence[Resolved], resolver: Resolver) -> Rendered:
        source, named = order.sources.items[at], named_sources(order, at, resolved)
        if not source.has_manifests:
            return _NOTHING
        if cached := await self._lookup(order, source, named, resolver):
            self._cached.remove(cached)
        else:
            cached = await self._run(Job(order.request, source, named, order.capabilities, resolver, self._scripts))
        # For each source, one for the revision that it tracks and one for an older revision that it may be syncing.
        self._cached = [cached, *self._cached][: 2 * len(resolved)]
        if isinstance(cached.result, RenderError):
            raise cached.result.with_traceback(None)
        return cached.result

    async def _run(self, job: Job) -> _Cached:
        result: Rendered | RenderError
        try:
            result = await render_source(job, self._workspaces)
        except RenderError as error:
            if isinstance(error, RepositoryUnavailable) or not job.is_cacheable:
                raise
            result = error
        reads = {
            key: _Read(tree.snapshot.commit, tree.inputs if tree.repeatable and not job.uses_revision else None)
            for key, tree in job.trees.items()
        }
        expires_at = time.monotonic() + _DOWNLOAD_SECONDS if job.expires else math.inf
        return _Cached(
            job.request,
            job.source,
            job.capabilities if job.uses_capabilities else None,
            reads,
            result,
            expires_at,
            job.downloads,
        )

    async def _lookup(
        self, order: Order, source: Source, named: Mapping[str, Resolved], resolver: Resolver
    ) -> _Cached | None:
        for cached in list(self._cached):
            is_alike = (cached.request, cached.source) == (
                order.request,
                source,
            ) and time.monotonic() < cached.expires_at
            if is_alike and cached.capabilities in (None, order.capabilities) and await _holds(cached, named, resolver):
                return cached if cached in self._cached else None
        return None


def named_sources(order: Order, at: int, resolved: Sequence[Resolved]) -> dict[str, Resolved]:
    """What the source `at` can read: its own repository, and each that has a `ref`."""
    refs = {source.ref: found for source, found in zip(order.sources.items, resolved, strict=True) if source.ref}
    return refs | {OWN: resolved[at]}


async def _holds(cached: _Cached, named: Mapping[str, Resolved], resolver: Resolver) -> bool:
    """The source's own files come first, since they decide which other repositories it needs."""
    for key, read in cached.reads.items():
        if isinstance(key, str) and key not in named:
            return False
        snapshot = named[key].snapshot if isinstance(key, str) else await resolver.resolve(key)
        if snapshot.commit != read.commit:
            if read.inputs is None or not has_inputs(snapshot, read.inputs):
                return False
            read.commit = snapshot.commit
    for url in cached.downloads:
        resolver.require_permitted(Reference(url, ""))
    return True
