"""The files of a chart, with its dependencies where `helm dependency build` would put them."""

import io
import posixpath
import re
import tarfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from tiphys.model.documents import decode, read_value
from tiphys.model.errors import LimitExceeded, RenderError
from tiphys.model.objects import Json, maps_at
from tiphys.sources.charts import folder_of
from tiphys.sources.job import Job
from tiphys.sources.remotes import Reference
from tiphys.sources.snapshot import Found, join
from tiphys.sources.tree import Tree
from tiphys.sources.versions import highest_match

_DEEPEST_DEPENDENCY = 10


def chart_files(job: Job, tree: Tree, chart: Found, depth: int = 0, *, is_packaged: bool = False) -> dict[str, bytes]:
    """By their path in the chart."""
    members = list(_files_below(tree, chart, chart.path, [] if is_packaged else _ignore_patterns(tree, chart)))
    for file in members:
        tree.reserve(file)
    files = {file.path.removeprefix(chart.path).lstrip("/"): tree.read(file) for file in members}
    description = tree.file(join(chart.path, "Chart.yaml"), "the Application or a dependency").path
    guarded_value(tree, join(chart.path, "values.yaml"))
    vendored = list(files)
    for dependency in _dependencies(tree, chart):
        name = posixpath.basename(str(dependency.get("name")))
        if not dependency.get("repository") or _is_vendored(name, dependency, vendored):
            continue
        if depth >= _DEEPEST_DEPENDENCY:
            raise RenderError(f"the dependency {name} depends on itself", description)
        other, folder = _find_dependency(job, tree, chart, dependency)
        if other is job.tree:
            job.moved[join(chart.path, f"charts/{name}")] = folder.path
        inside = chart_files(job, other, folder, depth + 1, is_packaged=other is not tree)
        files[f"charts/{name}-{other.snapshot.revision}.tgz"] = _archive(name, inside)
    return files


def _archive(name: str, files: dict[str, bytes]) -> bytes:
    """As a folder, a dependency would lose the files that its parent's .helmignore names."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def packaged_chart(job: Job, parent: Tree, reference: Reference) -> tuple[Tree, Found]:
    tree = job.remote_tree(reference, parent)
    if not (folder := tree.find(folder_of(reference.chart))):
        raise RenderError("the chart's archive is empty", reference.chart)
    return tree, folder


def guarded_value(tree: Tree, path: str) -> Any:
    """Hold a YAML file to our limits before Helm sees it. Whether it is valid is for Helm to say."""
    file = tree.find(path)
    data = tree.read(file) if file and file.is_file else b""
    try:
        return read_value(decode(data), path)
    except LimitExceeded:
        raise
    except RenderError:
        return None


def _files_below(tree: Tree, folder: Found, chart: str, ignored: list[str]) -> Iterator[Found]:
    for path in tree.walk(folder):
        if _is_ignored(path.removeprefix(chart).lstrip("/"), ignored):
            continue
        found = tree.find(path)
        if found and found.is_file:
            yield found
        elif found and not f"{folder.real_path}/".startswith(f"{found.real_path}/".lstrip("/")):
            yield from _files_below(tree, found, chart, ignored)


def _ignore_patterns(tree: Tree, chart: Found) -> list[str]:
    """What Helm would leave out must not count against our limits. With a negation, we leave it all to Helm."""
    file = tree.find(join(chart.path, ".helmignore"))
    lines = [line.strip() for line in decode(tree.read(file)).splitlines()] if file and file.is_file else []
    return [] if any(line.startswith("!") for line in lines) else [line for line in lines if line and line[0] != "#"]


def _is_ignored(path: str, patterns: list[str]) -> bool:
    steps = path.split("/")
    for pattern in patterns:
        wanted, candidates = pattern.strip("/").split("/"), steps[:-1] if pattern.endswith("/") else steps
        if "/" not in pattern.rstrip("/"):
            if any(fnmatchcase(step, wanted[0]) for step in candidates):
                return True
        elif len(candidates) >= len(wanted) and all(map(fnmatchcase, candidates, wanted)):
            return True
    return False


def _dependencies(tree: Tree, chart: Found) -> list[Json]:
    """With the versions of the lock file, where that still lists the same dependencies."""

    def listed(*names: str) -> list[Json]:
        return [
            entry for name in names for entry in maps_at(guarded_value(tree, join(chart.path, name)), "dependencies")
        ]

    declared, locked = listed("Chart.yaml", "requirements.yaml"), listed("Chart.lock", "requirements.lock")
    if [entry.get("name") for entry in declared] != [entry.get("name") for entry in locked]:
        return declared
    return [
        entry | {"version": pin["version"]}
        if highest_match(str(entry.get("version") or "*"), [str(pin.get("version"))])
        else entry
        for entry, pin in zip(declared, locked, strict=True)
    ]


def _is_vendored(name: str, dependency: Json, paths: list[str]) -> bool:
    archives = (re.fullmatch(rf"charts/{re.escape(name)}-(v?\d.*)\.tgz", path) for path in paths)
    versions = [archive[1] for archive in archives if archive]
    return f"charts/{name}/Chart.yaml" in paths or bool(highest_match(str(dependency.get("version") or "*"), versions))


def _find_dependency(job: Job, tree: Tree, chart: Found, dependency: Json) -> tuple[Tree, Found]:
    name, repository = str(dependency.get("name")), str(dependency["repository"])
    description = join(chart.path, "Chart.yaml")
    if repository.startswith("file://"):
        local = tree.find(join(chart.real_path, repository.removeprefix("file://")))
        if not local or not local.is_folder:
            raise RenderError(f"the dependency {name} is not at {repository}", description)
        return tree, local
    if alias := re.fullmatch(r"(?:@|alias:)(.+)", repository):
        job.expires = True
        if not (repository := job.logins.url_of_alias(alias[1])):
            job.is_cacheable = False
            raise RenderError(
                f"the dependency {name} is from {alias[0]}, and no repository Secret has that name", description
            )
    return packaged_chart(job, tree, Reference(repository, str(dependency.get("version") or "*"), name))
