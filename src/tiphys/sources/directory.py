"""A plain directory of manifests, read straight from Git objects."""

from collections.abc import Iterator

from tiphys.model import globs
from tiphys.model.errors import RenderError
from tiphys.model.fields import Fields
from tiphys.model.manifest import Manifest
from tiphys.sources.job import Job
from tiphys.sources.jsonnet import evaluate_jsonnet
from tiphys.sources.manifest_files import read_manifest_file, within_limit
from tiphys.sources.snapshot import Found

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet")


def read_directory(job: Job, folder: Found, options: Fields) -> tuple[Manifest, ...]:
    def read(file: Found) -> list[Manifest]:
        if file.path.endswith(".jsonnet"):
            return evaluate_jsonnet(job, file, folder.path, options.child("jsonnet"))
        return read_manifest_file(job.tree.read(file), file.path)

    options.allow_only(("recurse", "include", "exclude", "jsonnet"))
    files = list(_chosen_files(job, folder, options))
    for file in files:
        job.tree.reserve(file)
    return within_limit((manifest for file in files for manifest in read(file)), job.request.most_bytes)


def _chosen_files(job: Job, folder: Found, options: Fields) -> Iterator[Found]:
    include, exclude = options.text("include"), options.text("exclude")
    for path in job.tree.walk(folder, recurse=options.flag("recurse")):
        relative = path.removeprefix(folder.path).lstrip("/")
        if not path.endswith(_SUFFIXES) or relative.startswith(".argocd-source"):
            continue
        if (exclude and globs.matches(exclude, relative)) or (include and not globs.matches(include, relative)):
            continue
        found = job.tree.find(path)
        if not found:
            raise RenderError("this link points to nothing", path)
        if found.is_file:
            yield found
