"""From a source at a commit to its manifests, cached by the Git ids of what the render read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tiphys.host.concurrency import in_thread
from tiphys.model.documents import decode, read_value
from tiphys.model.errors import InvalidSpec, RenderError
from tiphys.model.fields import Fields
from tiphys.model.manifest import Manifest
from tiphys.model.objects import merge_patch
from tiphys.sources.directory import read_directory
from tiphys.sources.git import CloneDamaged
from tiphys.sources.helm import render_chart
from tiphys.sources.job import Capabilities, Job, Request
from tiphys.sources.kustomize import render_kustomization
from tiphys.sources.kustomize_inputs import find_kustomization
from tiphys.sources.repository import Repository
from tiphys.sources.tree import Found, Inputs, Snapshot, Tree, join
from tiphys.sources.workspace import Workspaces

_TYPES = {"helm": "Helm", "kustomize": "Kustomize", "directory": "Directory"}
# One for the commit that an app tracks, one for an older commit that it may be syncing.
_RENDERS_PER_APP = 2


@dataclass(frozen=True, eq=False)
class Rendered:
    """The same object for as long as a render's inputs stay the same."""

    source_type: str
    manifests: tuple[Manifest, ...]


@dataclass
class _Cached:
    request: Request
    commit: str  # the last one that it was found to hold for
    uses_commit: bool
    capabilities: Capabilities | None
    inputs: Inputs
    result: Rendered | RenderError

    def holds_for(self, request: Request, snapshot: Snapshot, capabilities: Capabilities) -> bool:
        if self.request != request or self.capabilities not in (None, capabilities):
            return False
        if self.commit != snapshot.commit:
            try:
                if self.uses_commit or not snapshot.has(self.inputs):
                    return False
            except RenderError:
                return False
            self.commit = snapshot.commit
        return True


class Sources:
    def __init__(self, cache: Path, on_change: Callable[[Repository], None] = lambda _: None) -> None:
        self.repositories: dict[str, Repository] = {}
        self._cache = cache
        self._on_change = on_change
        self._renders: dict[str, list[_Cached]] = {}
        self._workspaces = Workspaces()

    def repository(self, url: str) -> Repository:
        if url not in self.repositories:
            self.repositories[url] = Repository(url, self._cache, self._on_change)
        return self.repositories[url]

    async def render(self, request: Request, snapshot: Snapshot, capabilities: Capabilities) -> Rendered:
        cached = self._lookup(request, snapshot, capabilities)
        if not cached:
            try:
                cached = await self._render(request, snapshot, capabilities)
            except CloneDamaged:
                repository = self.repository(request.source.url)
                await repository.discard_clone()
                cached = await self._render(request, await repository.resolve(snapshot.commit, 0), capabilities)
            self._renders[request.app] = [cached, *self._renders.get(request.app, [])][:_RENDERS_PER_APP]
        if isinstance(cached.result, RenderError):
            raise cached.result.with_traceback(None)
        return cached.result

    def is_rendered(self, request: Request, snapshot: Snapshot, capabilities: Capabilities) -> bool:
        """Whether this commit leaves the app's latest render as it is."""
        latest = self._renders.get(request.app)
        return bool(latest and latest[0].holds_for(request, snapshot, capabilities))

    def forget(self, app: str, *, only_errors: bool = False) -> None:
        renders = self._renders.pop(app, [])
        if only_errors:
            self._renders[app] = [cached for cached in renders if isinstance(cached.result, Rendered)]

    def _lookup(self, request: Request, snapshot: Snapshot, capabilities: Capabilities) -> _Cached | None:
        renders = self._renders.get(request.app, [])
        return next((cached for cached in renders if cached.holds_for(request, snapshot, capabilities)), None)

    async def _render(self, request: Request, snapshot: Snapshot, capabilities: Capabilities) -> _Cached:
        job = Job(request, snapshot.commit, capabilities, Tree(snapshot, request.most_bytes))
        result: Rendered | RenderError
        try:
            result = await self._run(job)
        except CloneDamaged:
            raise
        except RenderError as error:
            result = error
        uses_commit = job.uses_commit or not job.tree.repeatable
        seen = capabilities if job.uses_capabilities else None
        return _Cached(request, snapshot.commit, uses_commit, seen, job.tree.inputs, result)

    async def _run(self, job: Job) -> Rendered:
        path = job.request.source.path
        folder = job.tree.find(join("", path))
        if not folder or not folder.is_folder:
            raise RenderError("the repository has no such folder at this revision", path)
        source = _with_overrides_from_git(job, folder)
        section = _section_for(job, folder, source)
        options = source.child(section)
        if section == "helm":
            manifests = await render_chart(job, folder, options, self._workspaces)
        elif section == "kustomize":
            manifests = await render_kustomization(job, folder, options, self._workspaces)
        else:
            manifests = await in_thread(lambda: read_directory(job, folder, options))
        return Rendered(_TYPES[section], manifests)


def _with_overrides_from_git(job: Job, folder: Found) -> Fields:
    source = job.request.source.raw
    for name in (".argocd-source.yaml", f".argocd-source-{job.request.app}.yaml"):
        file = job.tree.find(join(folder.path, name))
        if file and file.is_file:
            overrides = Fields(read_value(decode(job.tree.read(file)), file.path), file.path)
            overrides.allow_only((*_TYPES, "repoURL", "path", "targetRevision"))
            source = merge_patch(source, overrides.raw)
    return Fields(source, "spec.source")


def _section_for(job: Job, folder: Found, source: Fields) -> str:
    chosen = [name for name in _TYPES if any(source.child(name).raw.values())]
    if len(chosen) > 1:
        raise InvalidSpec(f"spec.source sets both {chosen[0]} and {chosen[1]}; keep one")
    if chosen:
        return chosen[0]
    if find_kustomization(job, folder.path):
        return "kustomize"
    return "helm" if job.tree.find(join(folder.path, "Chart.yaml")) else "directory"
