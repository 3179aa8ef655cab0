"""Running a set's generators and its template."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from tiphys.controller.app_sets.git_reader import GitReader
from tiphys.controller.app_sets.rendering import Rendering
from tiphys.engine.app_sets import params
from tiphys.engine.app_sets.status import GENERATION_ERROR, TEMPLATE_ERROR
from tiphys.engine.app_sets.templates import application_of, completed, with_finalizer
from tiphys.engine.app_sets.updates import tidied
from tiphys.host.concurrency import in_thread
from tiphys.kube.client import Client
from tiphys.kube.discovery import CONFIG_MAPS, SECRETS
from tiphys.kube.errors import ApiError, Unreachable
from tiphys.model.app_set import MOST_APPS, OPTIONS_NAME, AppSet, SetOptions
from tiphys.model.app_set_generators import Generator
from tiphys.model.clusters import CLUSTER_SELECTOR, Cluster
from tiphys.model.errors import InvalidSpec, RepositoryUnavailable, TiphysError
from tiphys.model.objects import Json, dig
from tiphys.scripts.pool import Scripts
from tiphys.sources.remotes import Reference, Resolver


class GenerationFailed(TiphysError):
    def __init__(self, reason: str, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.may_pass = may_pass  # with no change to the set, to Git or to the settings


@dataclass(frozen=True)
class Inputs:
    client: Client
    scripts: Scripts
    resolver: Resolver
    project: Callable[[str], Json | None]
    may_see: Callable[[Cluster], bool] = lambda _: True


@dataclass(frozen=True)
class Generated:
    apps: list[Json]
    options: SetOptions
    commits: dict[Reference, str]
    clusters: list[Cluster] | None  # if a generator read them

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(app["metadata"]["name"] for app in self.apps)


@dataclass(frozen=True)
class _Around:
    """What the matrices around a generator have yielded. Its texts are rendered once for each."""

    params: Json
    passes: int = 0


def login_project(app_set: AppSet) -> str:
    """Whose repository Secrets a set may use. With a templated project, only those of none."""
    return "" if "{{" in app_set.project else app_set.project


async def generate(app_set: AppSet, inputs: Inputs) -> Generated:
    """All of its apps, or GenerationFailed."""
    with _failing(GENERATION_ERROR):
        generation = _Generation(app_set, inputs, await read_options(inputs.client, app_set.namespace))
    return await generation.run()


async def read_options(client: Client, namespace: str) -> SetOptions:
    try:
        return SetOptions.parse(dig(await client.find(CONFIG_MAPS.path(namespace, OPTIONS_NAME)), "data") or {})
    except ApiError as error:
        raise ApiError(error.status, f"cannot read {OPTIONS_NAME}, which may forbid changes: {error}") from None


class _Generation:
    def __init__(self, app_set: AppSet, inputs: Inputs, options: SetOptions) -> None:
        self._set, self._inputs, self._options = app_set, inputs, options
        self._nested = app_set.spec.uses_go
        self._rendering = Rendering(app_set.spec, inputs.scripts)
        self._git = GitReader(inputs.resolver, nested=self._nested, new_globbing=options.new_globbing)
        self._clusters: list[Cluster] | None = None

    async def run(self) -> Generated:
        apps: list[Json] = []
        for generator in self._set.spec.generators:
            yielded = await self._yield(generator, _Around({}))
            with _failing(TEMPLATE_ERROR):
                _check_count(len(apps) + len(yielded))
                apps += await self._apps(completed(generator.template, self._set.spec.template), yielded)
        return Generated(apps, self._options, self._git.commits, self._clusters)

    async def _apps(self, template: Json, yielded: list[Json]) -> list[Json]:
        """With no parameters at all, Argo CD takes the template as it is, and adds no finalizer."""
        patch, filled = self._set.spec.patch, [one for one in yielded if one]
        parts = [
            (with_finalizer(self._set, rendered), text)
            for rendered, text in await self._rendering.for_each([template, patch], filled)
        ]
        parts += (
            (template, text) for text in await self._rendering.for_each(patch, [one for one in yielded if not one])
        )
        apps = await in_thread(lambda: [application_of(self._set, *pair) for pair in parts])
        return [app | {"spec": tidied(app["spec"])} for app in apps]

    async def _yield(self, generator: Generator, around: _Around) -> list[Json]:
        with _failing(GENERATION_ERROR, generator.where):
            settings, selector = generator.settings, generator.selector
            for _ in range(around.passes):
                [(settings, selector)] = await self._rendering.for_each([settings, selector], [around.params])
            yielded = await self._unselected(replace(generator, settings=settings), around)
            _check_count(len(yielded))
            return params.selected(selector, yielded)

    async def _unselected(self, generator: Generator, around: _Around) -> list[Json]:
        settings = generator.settings
        match generator.kind:
            case "list":
                return params.of_list(settings, nested=self._nested)
            case "clusters":
                clusters = await self._with_values(generator, await self._of_clusters(settings))
                return [{"clusters": clusters}] if settings.get("flatList") else clusters
            case "git":
                self._refuse_unverified()
                return await self._with_values(generator, await self._git.params(settings))
            case "matrix":
                return await self._matrix(generator, around)
            case _:
                base, *others = [await self._yield(child, around) for child in generator.children]
                return params.merged(settings["mergeKeys"], base, others)

    async def _matrix(self, matrix: Generator, around: _Around) -> list[Json]:
        first, second = matrix.children
        pairs: list[Json] = []
        for one in await self._yield(first, around):
            others = await self._yield(second, _Around(one | around.params, around.passes + 1))
            pairs += (params.combined(one, other, nested=self._nested) for other in others)
            _check_count(len(pairs))
        return pairs

    async def _with_values(self, generator: Generator, yielded: list[Json]) -> list[Json]:
        """As in Argo CD, they see only the generator's own parameters."""
        if not generator.values:
            return yielded
        values = await self._rendering.for_each(generator.values, yielded)
        return [params.with_values(*pair, nested=self._nested) for pair in zip(yielded, values, strict=True)]

    async def _of_clusters(self, settings: Json) -> list[Json]:
        """Read anew, since a copy that lags or lacks a Secret would delete apps."""
        if self._clusters is None:
            path, query = SECRETS.path(self._set.namespace), {"labelSelector": CLUSTER_SELECTOR}
            try:
                secrets = await self._inputs.client.items(path, query)
            except ApiError as error:
                raise ApiError(error.status, f"cannot read the cluster Secrets: {error}") from None
            self._clusters = [replace(Cluster.parse(secret), config="") for secret in secrets]
        selected = params.clusters_selected(self._clusters, settings.get("selector", {}))
        return [params.of_cluster(one, nested=self._nested) for one in selected if self._inputs.may_see(one)]

    def _refuse_unverified(self) -> None:
        if dig(self._inputs.project(self._set.project), "spec", "signatureKeys"):
            raise InvalidSpec(f"the project {self._set.project} has signatureKeys, which Tiphys does not verify")


@contextmanager
def _failing(reason: str, where: str = "") -> Iterator[None]:
    try:
        yield
    except (GenerationFailed, Unreachable):
        raise
    except TiphysError as error:
        may_pass = isinstance(error, ApiError | RepositoryUnavailable)
        raise GenerationFailed(reason, f"{where}: {error}" if where else str(error), may_pass=may_pass) from error


def _check_count(count: int) -> None:
    if count > MOST_APPS:
        raise InvalidSpec(f"the set would have more than the limit of {MOST_APPS:,} applications")
