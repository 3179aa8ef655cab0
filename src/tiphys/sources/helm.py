"""A Helm chart in Git."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from tiphys.host.concurrency import in_thread
from tiphys.model.documents import decode, read_documents, read_value
from tiphys.model.errors import InvalidSpec, LimitExceeded, RenderError
from tiphys.model.fields import Fields
from tiphys.model.manifest import Manifest, Origin, manifests_in
from tiphys.model.objects import maps_at
from tiphys.model.packed import pack
from tiphys.sources.job import Job
from tiphys.sources.manifest_files import within_limit
from tiphys.sources.tree import Found, join
from tiphys.sources.workspace import Command, ProgramFailed, Workspaces

_SWITCHES = {"skipTests": "--skip-tests", "skipSchemaValidation": "--skip-schema-validation"}
_VALUE_FIELDS = ("valueFiles", "ignoreMissingValueFiles", "values", "valuesObject", "parameters", "fileParameters")
_RELEASE_FIELDS = ("releaseName", "namespace", "kubeVersion", "apiVersions", "skipCrds", "passCredentials", "version")
_SOURCE_COMMENT = re.compile(r"^---\n# Source: (.+)$", re.MULTILINE)
_TEMPLATE_PLACE = re.compile(r"[^\s(/\"]+/((?:charts/[^\s/]+/)*templates/[^\s:)]+)(?::(\d+))?")
_DEEPEST_DEPENDENCY = 10


async def render_chart(job: Job, chart: Found, options: Fields, workspaces: Workspaces) -> tuple[Manifest, ...]:
    command = await in_thread(lambda: _prepare(job, chart, options))
    try:
        output = await workspaces.run(command, job)
    except ProgramFailed as error:
        raise _locate(error.problem, command) from None
    return await in_thread(lambda: within_limit(_read_output(output, chart.path), job.request.most_bytes))


def _prepare(job: Job, chart: Found, options: Fields) -> Command:
    options.allow_only((*_SWITCHES, *_VALUE_FIELDS, *_RELEASE_FIELDS))
    if options.text("version", "v3") != "v3":
        raise InvalidSpec(f"{options.path}.version {options.text('version')} is not supported by Tiphys")
    command = Command("helm", chart.path)
    _add_chart(job, chart, chart.path, command.files, depth=0)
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
        *_value_arguments(job, options, command),
        *_parameter_arguments(job, options, command),
    ]
    # A new CRD changes the API list; only a chart that can see the list has to be rendered again.
    job.uses_capabilities |= b"Capabilities" in pack(options.raw) or any(
        b"Capabilities" in content or b"kubeVersion" in content or name.endswith(".tgz")
        for name, content in command.files.items()
    )
    return command


def _release_name(job: Job, options: Fields) -> str:
    name = options.text("releaseName", job.request.app)
    if "{{" in name:
        raise InvalidSpec(f"{options.path}.releaseName must be a plain name")
    return name


def _add_chart(job: Job, chart: Found, at: str, files: dict[str, bytes], depth: int) -> None:
    """Copy a chart to the path `at`, with each `file://` dependency where `helm dependency build` would put it."""
    members = list(_files_below(job, chart))
    for file in members:
        job.tree.reserve(file)
    for file in members:
        files[join(at, file.path.removeprefix(chart.path).lstrip("/"))] = job.tree.read(file)
    _guard(job, join(chart.path, "values.yaml"))
    description = job.file(join(chart.path, "Chart.yaml"), "the Application or a dependency")
    dependencies = [
        dependency
        for name in ("Chart.yaml", "requirements.yaml")
        for dependency in maps_at(_guard(job, join(chart.path, name)), "dependencies")
    ]
    for dependency in dependencies:
        name, repository = str(dependency.get("name")), str(dependency.get("repository"))
        target = join(at, f"charts/{posixpath.basename(name)}")
        vendored = any(
            path.startswith(f"{target}/") or path == f"{target}-{dependency.get('version')}.tgz" for path in files
        )
        if repository.startswith("file://") and not vendored:
            local = job.tree.find(join(chart.real_path, repository.removeprefix("file://")))
            if not local or not local.is_folder or depth >= _DEEPEST_DEPENDENCY:
                raise RenderError(
                    f"the dependency {name} is missing, or depends on itself: {repository}", description.path
                )
            _add_chart(job, local, target, files, depth + 1)


def _files_below(job: Job, folder: Found) -> Iterator[Found]:
    for path, _ in job.tree.walk(folder):
        found = job.tree.find(path)
        if found and found.is_file:
            yield found
        elif found and not f"{folder.real_path}/".startswith(f"{found.real_path}/".lstrip("/")):
            yield from _files_below(job, found)


def _guard(job: Job, path: str) -> Any:
    """Hold a YAML file to our limits before Helm sees it. Whether it is valid is for Helm to say."""
    file = job.tree.find(path)
    try:
        return read_value(decode(job.tree.read(file)), path) if file and file.is_file else None
    except LimitExceeded:
        raise
    except RenderError:
        return None


def _value_arguments(job: Job, options: Fields, command: Command) -> Iterator[str]:
    for path in _value_files(job, options, command.folder):
        _guard(job, path)
        yield f"--values={_quoted(_add_file(job, path, f'{options.path}.valueFiles', command))}"
    # As in Argo CD, valuesObject takes the place of values.
    inline = pack(options.child("valuesObject").raw) if options.has("valuesObject") else options.text("values").encode()
    if inline:
        if not options.has("valuesObject"):
            read_value(options.text("values"), f"{options.path}.values")
        command.files["../inline-values.yaml"] = inline
        yield f"--values={_from_chart('../inline-values.yaml', command)}"


def _value_files(job: Job, options: Fields, chart: str) -> Iterator[str]:
    paths = [_repository_path(job, name, chart) for name in options.texts("valueFiles")]
    for path in paths:
        is_pattern = re.search(r"[*?\[]", path) and not job.tree.find(path)
        found = list(_expand(job, path)) if is_pattern else [path] if job.tree.find(path) else []
        if not found and not options.flag("ignoreMissingValueFiles"):
            raise RenderError(f"there is no such file, but {options.path}.valueFiles names it", path)
        yield from (match for match in found if not is_pattern or match not in paths)


def _expand(job: Job, pattern: str) -> Iterator[str]:
    folder = job.tree.find(posixpath.dirname(re.split(r"[*?\[]", pattern)[0]))
    if folder and folder.is_folder:
        for path, _ in job.tree.walk(folder):
            if _segments_match(pattern.split("/"), path.split("/")):
                yield path


def _segments_match(pattern: list[str], path: list[str]) -> bool:
    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached, default=len(path) + 1), len(path) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(path) and fnmatch.fnmatchcase(path[at], part)}
    return len(path) in reached


def _parameter_arguments(job: Job, options: Fields, command: Command) -> Iterator[str]:
    for parameter in options.children("parameters"):
        value = job.substitute(parameter.text("value"))
        if not (value.startswith("{") and value.endswith("}")):
            value = re.sub(r"(?<!\\),", r"\\,", value)
        yield f"--set{'-string' if parameter.flag('forceString') else ''}={_parameter_name(parameter)}={value}"
    for parameter in options.children("fileParameters"):
        path = _add_file(job, _repository_path(job, parameter.text("path"), command.folder), parameter.path, command)
        escaped = re.sub(r"([,\\])", r"\\\1", path)
        yield f"--set-file={_parameter_name(parameter)}={escaped}"


def _parameter_name(parameter: Fields) -> str:
    """An `=` or a comma would start a second assignment, which for --set-file could name any file on this machine."""
    name = parameter.text("name")
    if not re.fullmatch(r"(?:[^=,\\]|\\.)+", name):
        raise InvalidSpec(f"{parameter.path}.name must not be empty, or hold an = or a comma that is not escaped")
    return name


def _repository_path(job: Job, name: str, chart: str) -> str:
    if "://" in name or re.match(r"\$(?!\{?(ARGOCD_|KUBE_))", name):
        raise InvalidSpec("Helm value files from a URL or from another source are not supported by Tiphys")
    name = job.substitute(name)
    return join("", name.lstrip("/")) if name.startswith("/") else join(chart, name)


def _add_file(job: Job, path: str, named_in: str, command: Command) -> str:
    command.files[path] = job.tree.read(job.file(path, named_in))
    return _from_chart(path, command)


def _from_chart(path: str, command: Command) -> str:
    return "./" + "../" * len(list(filter(None, command.folder.split("/")))) + path


def _quoted(path: str) -> str:
    """Helm reads the flag as CSV."""
    return '"{}"'.format(path.replace('"', '""'))


def _read_output(output: str, chart: str) -> Iterator[Manifest]:
    pieces = _SOURCE_COMMENT.split(output)
    for source, text in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        template = posixpath.join(chart, source.partition("/")[2])
        try:
            documents = list(read_documents(text, template))
        except RenderError as error:
            raise type(error)(f"in what it renders: {error.problem}", template) from None
        for document in documents:
            if document.value != {}:
                yield from manifests_in(document.value, Origin(template))


def _locate(said: str, command: Command) -> RenderError:
    said = said.removesuffix("Use --debug flag to render out invalid YAML").strip()
    if "missing in charts/" in said:
        said += "; Tiphys does not download dependencies, so commit them to charts/"
    if place := _TEMPLATE_PLACE.search(said):
        return RenderError(f"helm: {said}", posixpath.join(command.folder, place[1]), int(place[2] or 0))
    named = [
        path
        for path in command.files
        if _from_chart(path, command) in said or f"load {posixpath.relpath(path, command.folder or '.')}" in said
    ]
    if named:
        file = max(named, key=len)
        return RenderError(f"helm: {said}", file, _line_of_syntax_error(command.files[file]))
    return RenderError(f"helm: {said}", join(command.folder, "Chart.yaml"))


def _line_of_syntax_error(content: bytes) -> int:
    try:
        list(read_documents(decode(content), ""))
    except RenderError as error:
        return error.line
    return 0
