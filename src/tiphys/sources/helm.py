"""A Helm chart, from Git or from a chart repository."""

import posixpath
import re
from collections.abc import Iterator

from tiphys.host.concurrency import in_thread
from tiphys.model.documents import decode, read_documents
from tiphys.model.errors import InvalidSpec, RenderError
from tiphys.model.fields import Fields
from tiphys.model.manifest import Manifest, Origin, manifests_in
from tiphys.model.packed import pack
from tiphys.sources import helm_values
from tiphys.sources.helm_inputs import chart_files
from tiphys.sources.job import Job
from tiphys.sources.manifest_files import within_limit
from tiphys.sources.randomness import varying_functions
from tiphys.sources.snapshot import Found, join
from tiphys.sources.workspace import Command, ProgramFailed, Workspaces

_SWITCHES = {"skipTests": "--skip-tests", "skipSchemaValidation": "--skip-schema-validation"}
_RELEASE_FIELDS = ("releaseName", "namespace", "kubeVersion", "apiVersions", "skipCrds", "passCredentials", "version")
_SOURCE_COMMENT = re.compile(r"^---\n# Source: (.+)$", re.MULTILINE)
_TEMPLATE_PLACE = re.compile(r"[^\s(/\"]+/((?:charts/[^\s/]+/)*templates/[^\s:)]+)(?::(\d+))?")


async def render_chart(job: Job, chart: Found, options: Fields, workspaces: Workspaces) -> tuple[Manifest, ...]:
    command = await in_thread(lambda: _prepare(job, chart, options))
    try:
        output = await workspaces.run(command, job)
    except ProgramFailed as error:
        raise _locate(error.problem, job, command) from None
    job.varying_functions = await in_thread(lambda: varying_functions(command.files))
    return await in_thread(lambda: within_limit(_read_output(output, job, chart.path), job.request.most_bytes))


def _prepare(job: Job, chart: Found, options: Fields) -> Command:
    options.allow_only((*_SWITCHES, *helm_values.FIELDS, *_RELEASE_FIELDS))
    if options.text("version", "v3") != "v3":
        raise InvalidSpec(f"{options.path}.version {options.text('version')} is not supported by Tiphys")
    files = {join(chart.path, path): content for path, content in chart_files(job, job.tree, chart).items()}
    command = Command("helm", chart.path, files=files)
    api_versions = options.texts("apiVersions") or job.capabilities.api_versions
    command.arguments = [
        "template",
        ".",
        f"--name-template={_release_name(job, options)}",
        f"--namespace={options.text('namespace') or job.request.namespace or 'default'}",
        f"--kube-version={options.text('kubeVersion', job.capabilities.version)}",
        f"--api-versions={','.join(api_versions)}",
        *([] if options.flag("skipCrds") else ["--include-crds"]),
        *(flag for name, flag in _SWITCHES.items() if options.flag(name)),
        *helm_values.value_arguments(job, options, command),
    ]
    # A new CRD changes the API list; only a chart that can see the list has to be rendered again.
    job.uses_capabilities |= b"Capabilities" in pack(options.raw) or any(
        b"Capabilities" in content or b"kubeVersion" in content or name.endswith(".tgz")
        for name, content in command.files.items()
    )
    return command


def _release_name(job: Job, options: Fields) -> str:
    name = options.text("releaseName", job.request.bare_name)
    if "{{" in name:
        raise InvalidSpec(f"{options.path}.releaseName must be a plain name")
    return name


def _read_output(output: str, job: Job, chart: str) -> Iterator[Manifest]:
    pieces = _SOURCE_COMMENT.split(output)
    for source, text in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        template = job.path_in_repository(posixpath.join(chart, source.partition("/")[2]))
        try:
            documents = list(read_documents(text, template))
        except RenderError as error:
            raise type(error)(f"in what it renders: {error.problem}", template) from None
        for document in documents:
            if document.value != {}:
                yield from manifests_in(document.value, Origin(template))


def _locate(said: str, job: Job, command: Command) -> RenderError:
    said = said.removesuffix("Use --debug flag to render out invalid YAML").strip()
    if place := _TEMPLATE_PLACE.search(said):
        said = re.sub(r"yaml: (line \d+):", r"yaml: \1 of what it renders:", said)
        template = job.path_in_repository(posixpath.join(command.folder, place[1]))
        return RenderError(f"helm: {said}", template, int(place[2] or 0))
    if "specifications of the schema" in said:
        return RenderError(f"helm: {said}", join(command.folder, "values.schema.json"))
    named = [
        path
        for path in command.files
        if helm_values.from_chart(path, command) in said
        or f"load {posixpath.relpath(path, command.folder or '.')}" in said
    ]
    if named:
        file = max(named, key=len)
        return RenderError(f"helm: {said}", file, _line_of_syntax_error(command.files[file]))
    for path, content in command.files.items():  # of a subchart, which Helm names only by its chart name
        if "values.yaml" in said and path.endswith("/values.yaml") and (line := _line_of_syntax_error(content)):
            return RenderError(f"helm: {said}", job.path_in_repository(path), line)
    return RenderError(f"helm: {said}", join(command.folder, "Chart.yaml"))


def _line_of_syntax_error(content: bytes) -> int:
    try:
        list(read_documents(decode(content), ""))
    except RenderError as error:
        return error.line
    return 0
