"""A plain directory of manifests, read straight from Git objects."""

from collections.abc import Iterator

from tiphys.model import globs
from tiphys.model.errors import RenderError
from tiphys.model.fields import Fields
from tiphys.model.manifest import Manifest
from tiphys.sources.git import SUBMODULE
from tiphys.sources.job import Job
from tiphys.sources.manifest_files import read_manifest_file, within_limit
from tiphys.sources.tree import Found

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet")


def read_directory(job: Job, folder: Found, options: Fields) -> tuple[Manifest, ...]:
    options.allow_only(("recurse", "include", "exclude", "jsonnet"))
    files = list(_chosen_files(job, folder, options))
    for file in files:
        job.tree.reserve(file)
    manifests = (manifest for file in files for manifest in read_manifest_file(job.tree.read(file), file.path))
    return within_limit(manifests, job.request.most_bytes)


def _chosen_files(job: Job, folder: Found, options: Fields) -> Iterator[Found]:
    recurse, include, exclude = options.flag("recurse"), options.text("include"), options.text("exclude")
    for path, entry_type in job.tree.walk(folder, recurse=recurse):
        relative = path.removeprefix(folder.path).lstrip("/")
        if entry_type == SUBMODULE and recurse and not (exclude and globs.matches(exclude, f"{relative}/")):
            raise RenderError("submodules are not supported by Tiphys; exclude this one if it holds no manifests", path)
        if not path.endswith(_SUFFIXES) or relative.startswith(".argocd-source"):
            continue
        if (exclude and globs.matches(exclude, relative)) or (include and not globs.matches(include, relative)):
            continue
        if path.endswith(".jsonnet"):
            raise RenderError("Jsonnet is not supported by Tiphys", path)
        found = job.tree.find(path)
        if not found:
            raise RenderError("this link points to nothing", path)
        if found.is_file:
            yield found
