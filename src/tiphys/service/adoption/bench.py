"""An app's sources with edited files, to render on trial. Nothing here leaves memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tiphys.controller.world import Subject, World
from tiphys.engine.targets import Stamp, prepare
from tiphys.model.editing import CannotEdit, documents_of, rewrite
from tiphys.model.manifest import Manifest
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.source import Source, repository_identity
from tiphys.service.adoption.proof import Gap, Identity, Produced, Render
from tiphys.sources.job import Job, Resolved
from tiphys.sources.remotes import Resolver
from tiphys.sources.render import Rendered
from tiphys.sources.renderer import Order, Renderer, named_sources
from tiphys.sources.snapshot import Draft


class File(NamedTuple):
    repository: int  # the first of the app's sources that is at its commit
    path: str  # with links followed


class Edit(NamedTuple):
    """Something to try."""

    file: File
    text: Callable[[], str]  # which may raise CannotEdit
    note: str = ""  # for the user, if it is taken


class Override(NamedTuple):
    """Something to try that is a change to the Application, and so only advice."""

    source: Json
    flags: list[str]  # of `tiphys app set`


Attempt = Edit | Override


@dataclass
class Bench:
    world: World
    subject: Subject
    renderer: Renderer
    resolver: Resolver
    order: Order
    resolved: list[Resolved]
    texts: dict[File, str] = field(default_factory=dict)  # the edits so far

    async def render(self, texts: Mapping[File, str], sources: Mapping[int, Json] = {}) -> tuple[Rendered, ...]:
        items = (replace(one, raw=sources.get(at, one.raw)) for at, one in enumerate(self.order.sources.items))
        order = self.order._replace(sources=replace(self.order.sources, items=tuple(items)))
        drafts = [self._draft(at, texts) for at in range(len(self.resolved))]
        return await self.renderer.render(order, drafts, self.resolver)

    def objects(self, parts: Iterable[Iterable[Manifest]]) -> Render:
        app, settings = self.subject.app, self.subject.cluster_settings
        mark = Stamp(app.name, app.destination_namespace, settings.tracking)
        found: dict[Identity, Produced] = {}
        hooks: Counter[ResourceKey] = Counter()
        for at, manifests in enumerate(parts):
            desired = prepare(manifests, mark, settings, self.world.discovery.is_namespaced)
            for target in desired.resources + desired.hooks:
                hooks[target.key] += target.directives.is_hook
                found[target.key, hooks[target.key]] = Produced(target.body, target.origin, at)
        return found

    def source(self, at: int) -> Source:
        return self.order.sources.items[at]

    def job(self, at: int) -> Job:
        named = named_sources(self.order, at, self.resolved)
        return Job(
            self.order.request, self.source(at), named, self.order.capabilities, self.resolver, self.world.scripts
        )

    def file(self, at: int, path: str) -> File | None:
        """A file in the repository of the source `at`."""
        found = self.resolved[at].snapshot.find(path)
        return File(self._repository(at), found.real_path) if found and found.is_file else None

    def original(self, file: File) -> bytes:
        found = self.resolved[file.repository].snapshot.find(file.path)
        assert found
        return found.entry.content()

    def text(self, file: File) -> str:
        return self.texts[file] if file in self.texts else self.original(file).decode(errors="replace")

    def values(self, file: File) -> list[Any]:
        """Of each document."""
        return [document.value for document in documents_of(self.text(file))]

    def settings(self, file: File | None) -> Json:
        """Of a file that holds one map."""
        return next((value for value in (self.values(file) if file else ()) if isinstance(value, dict)), {})

    def rewriting(self, file: File, index: int, value: Any, note: str = "") -> Edit:
        return Edit(file, lambda: rewrite(self.text(file), index, value), note)

    def check_editable(self, file: File) -> None:
        snapshot = self.resolved[file.repository].snapshot
        found = snapshot.find(file.path)
        if not found or found.entry.clone is not snapshot.root.clone:
            raise CannotEdit("it is in a submodule")
        if file not in self.texts and self.text(file).encode() != self.original(file):
            raise CannotEdit("it is not UTF-8")
        if any(other.repository != file.repository for other in self.texts):
            raise CannotEdit("the other edits are in another repository or revision, and one commit cannot hold both")

    def _repository(self, at: int) -> int:
        places = [(repository_identity(one.url), one.snapshot.commit) for one in self.resolved]
        return places.index(places[at])

    def _draft(self, at: int, texts: Mapping[File, str]) -> Resolved:
        files = {file.path: text.encode() for file, text in texts.items() if file.repository == self._repository(at)}
        found = self.resolved[at]
        return found._replace(snapshot=Draft(found.snapshot, files)) if files else found


class Task(NamedTuple):
    """One field to get right."""

    bench: Bench
    gap: Gap
    current: Produced  # its object, as it renders so far
    wanted: Json

    @property
    def source(self) -> int:
        return self.current.source

    def file(self, path: str) -> File | None:
        return self.bench.file(self.source, path)
