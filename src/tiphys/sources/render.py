"""From one source to its manifests."""

import asyncio
import hashlib
import time
from dataclasses import dataclass

from tiphys.host.concurrency import in_thread
from tiphys.model.documents import decode, read_value
from tiphys.model.errors import InvalidSpec, NotInRepository
from tiphys.model.fields import Fields
from tiphys.model.manifest import Manifest
from tiphys.model.objects import merge_patch
from tiphys.model.packed import pack
from tiphys.sources.charts import folder_of
from tiphys.sources.directory import read_directory
from tiphys.sources.helm import render_chart
from tiphys.sources.job import Job
from tiphys.sources.kustomize import render_kustomization
from tiphys.sources.kustomize_inputs import find_kustomization
from tiphys.sources.randomness import reads_the_clock
from tiphys.sources.snapshot import Found, join
from tiphys.sources.workspace import Workspaces

_TYPES = {"helm": "Helm", "kustomize": "Kustomize", "directory": "Directory"}


@dataclass(frozen=True, eq=False)
class Rendered:
    """The same object for as long as a render's inputs stay the same."""

    source_type: str
    manifests: tuple[Manifest, ...]
    files: tuple[Found, ...] = ()  # that it read, for pointing into
    again: tuple[Manifest, ...] | None = None  # a second render, if it differs
    fingerprint: str = ""  # of the files and options of such a render


async def render_source(job: Job, workspaces: Workspaces) -> Rendered:
    folder, section, options = await in_thread(lambda: _inspect(job))

    async def render() -> tuple[Manifest, ...]:
        if section == "helm":
            return await render_chart(job, folder, options, workspaces)
        if section == "kustomize":
            return await render_kustomization(job, folder, options, workspaces)
        return await in_thread(lambda: read_directory(job, folder, options))

    manifests = again = await render()
    if job.varying_functions:
        await asyncio.sleep(1 - time.time() % 1 if reads_the_clock(job.varying_functions) else 0)
        again = await render()
    files = tuple(found for tree in job.trees.values() for found in tree.inputs.values() if found and found.is_file)
    if again == manifests:
        return Rendered(_TYPES[section], manifests, files)
    inputs = pack([sorted(file.entry.id for file in files), options.raw])
    return Rendered(_TYPES[section], manifests, files, again, hashlib.sha256(inputs).hexdigest()[:16])


def _inspect(job: Job) -> tuple[Found, str, Fields]:
    path = folder_of(job.source.chart) if job.source.chart else job.source.path
    folder = job.tree.find(join("", path))
    if not folder or not folder.is_folder:
        raise NotInRepository("the repository has no such folder at this revision", path)
    source = _with_overrides_from_git(job, folder)
    section = "helm" if job.source.chart else _section_for(job, folder, source)
    return folder, section, source.child(section)


def _with_overrides_from_git(job: Job, folder: Found) -> Fields:
    source = job.source.raw
    for name in (".argocd-source.yaml", f".argocd-source-{job.request.bare_name}.yaml"):
        file = job.tree.find(join(folder.path, name))
        if file and file.is_file:
            overrides = Fields(read_value(decode(job.tree.read(file)), file.path), file.path)
            overrides.allow_only((*_TYPES, "repoURL", "path", "chart", "targetRevision"))
            source = merge_patch(source, overrides.raw)
    return Fields(source, job.source.where)


def _section_for(job: Job, folder: Found, source: Fields) -> str:
    chosen = [name for name in _TYPES if any(source.child(name).raw.values())]
    if len(chosen) > 1:
        raise InvalidSpec(f"{source.path} sets both {chosen[0]} and {chosen[1]}; keep one")
    if chosen:
        return chosen[0]
    if find_kustomization(job.tree, folder.path):
        return "kustomize"
    return "helm" if job.tree.find(join(folder.path, "Chart.yaml")) else "directory"
