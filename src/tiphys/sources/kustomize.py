"""A kustomization in Git."""

import re
from collections.abc import Iterator

from tiphys.host.concurrency import in_thread
from tiphys.model.documents import read_documents
from tiphys.model.errors import InvalidSpec, RenderError
from tiphys.model.fields import Fields
from tiphys.model.manifest import Manifest, Origin, manifests_in
from tiphys.model.objects import dig
from tiphys.model.packed import pack
from tiphys.sources.job import Job
from tiphys.sources.kustomize_inputs import Inputs, find_kustomization
from tiphys.sources.kustomize_overrides import override
from tiphys.sources.manifest_files import within_limit
from tiphys.sources.tree import Found
from tiphys.sources.workspace import Command, ProgramFailed, Workspaces

# --enable-helm matters only to helmCharts, which is refused by name where it is used.
_HARMLESS_OPTIONS = re.compile(r"--enable-helm(=true)?|(?P<unrestricted>--load[-_]restrictor[= ]+LoadRestrictionsNone)")


async def render_kustomization(
    job: Job, folder: Found, options: Fields, workspaces: Workspaces
) -> tuple[Manifest, ...]:
    file = find_kustomization(job, folder.real_path)
    if not file:
        raise RenderError(
            "the Application has a kustomize section, but this folder has no kustomization.yaml", folder.path
        )
    inputs = await in_thread(lambda: _gather(job, file, folder.real_path, options))
    command = Command("kustomize", folder.real_path, ["build", ".", *_build_options(job)], inputs.files)
    try:
        output = await workspaces.run(command, job)
    except ProgramFailed as error:
        raise next(iter(inputs.syntax_errors), RenderError(f"kustomize: {error.problem}", file.path)) from None
    return await in_thread(lambda: within_limit(_read_output(output, inputs, file.path), job.request.most_bytes))


def _gather(job: Job, file: Found, folder: str, options: Fields) -> Inputs:
    inputs = Inputs(job)
    written = inputs.read_kustomization(file)
    effective = override(written, options, job, folder)
    inputs.follow(effective, file.path)
    if effective != written:
        inputs.files[file.path] = pack(effective)
    return inputs


def _build_options(job: Job) -> list[str]:
    text = job.request.kustomize_options
    if others := _HARMLESS_OPTIONS.sub("", text).strip():
        raise InvalidSpec(f"argocd-cm: kustomize.buildOptions {others} is not supported by Tiphys")
    unrestricted = any(option["unrestricted"] for option in _HARMLESS_OPTIONS.finditer(text))
    return ["--load-restrictor=LoadRestrictionsNone"] if unrestricted else []


def _read_output(output: str, inputs: Inputs, kustomization: str) -> Iterator[Manifest]:
    for document in read_documents(output, f"the output of {kustomization}"):
        name = str(dig(document.value, "metadata", "name"))
        declared = [entry for entry in inputs.origins.get(str(dig(document.value, "kind")), []) if entry[0] in name]
        origin = max(declared, key=lambda entry: len(entry[0]))[1] if declared else Origin(kustomization)
        yield from manifests_in(document.value, origin)
