"""A Jsonnet file in a directory."""

import posixpath
import re
from collections.abc import Iterator

from tiphys.model import limits
from tiphys.model.documents import decode, read_value
from tiphys.model.errors import LimitExceeded, RenderError
from tiphys.model.fields import Fields
from tiphys.model.manifest import Manifest, Origin, manifests_in
from tiphys.scripts.pool import ScriptError, ScriptLimitExceeded
from tiphys.sources.job import Job
from tiphys.sources.snapshot import Found, join

# The language allows only a literal after `import`, so every file that can be needed is known beforehand.
_IMPORT = re.compile(r"""\bimport(str|bin)?\s*\(?\s*@?(?:"([^"\n]+)"|'([^'\n]+)')""")
_PLACE = re.compile(r"(?:^|\s)([^\s:<]+):\(?(\d+):\d+")
_VARIABLE_KINDS = {"tlas": "tla", "extVars": "ext"}


def evaluate_jsonnet(job: Job, file: Found, folder: str, options: Fields) -> list[Manifest]:
    options.allow_only(("libs", *_VARIABLE_KINDS))
    # As in Argo CD, the last library is searched first, and the app's folder last.
    libraries = [*(join("", name.lstrip("/")) for name in reversed(options.texts("libs"))), folder]
    variables: dict[str, dict[str, str]] = {}
    for field, kind in _VARIABLE_KINDS.items():
        for entry in options.children(field):
            name = f"{kind}_{'codes' if entry.flag('code') else 'vars'}"
            variables.setdefault(name, {})[entry.text("name")] = job.substitute(entry.text("value"))
    code = [text for name, values in variables.items() if name.endswith("codes") for text in values.values()]
    files = _gather(job, file, code, libraries)
    try:
        arguments = {"main": file.path, "files": files, "libraries": libraries, "variables": variables}
        output = job.wait(job.scripts.run("jsonnet", limits.JSONNET_SECONDS, **arguments))
    except ScriptLimitExceeded as error:
        raise LimitExceeded(str(error), file.path) from None
    except ScriptError as error:
        raise _locate(str(error), file.path, files) from None
    if len(output) > 4 * job.request.most_bytes:  # it comes indented
        raise LimitExceeded(f"it gives more than the limit of {limits.in_mib(job.request.most_bytes)}", file.path)
    value = read_value(f'{{"value": {output}}}', file.path)["value"]
    documents = value if isinstance(value, list) else [value]
    return [manifest for document in documents if document for manifest in manifests_in(document, Origin(file.path))]


def _gather(job: Job, main: Found, code: list[str], libraries: list[str]) -> dict[str, str]:
    files = {main.path: decode(job.tree.read(main)).encode().decode("latin-1")}
    scanned, pending = {main.path}, [(main.path, files[main.path]), *(("", text) for text in code)]
    while pending:
        importer, text = pending.pop()
        for found, is_code in _imports(job, text, [posixpath.dirname(importer), *libraries]):
            if found.path not in files:
                content = job.tree.read(found)
                files[found.path] = (decode(content).encode() if is_code else content).decode("latin-1")
            if is_code and found.path not in scanned:
                scanned.add(found.path)
                pending.append((found.path, files[found.path]))
    return files


def _imports(job: Job, text: str, folders: list[str]) -> Iterator[tuple[Found, bool]]:
    """One that is missing or outside the repository is left out, and fails only if it is really used."""
    for match in _IMPORT.finditer(text):
        name = (match[2] or match[3]).encode("latin-1", "replace").decode(errors="replace")
        paths = (posixpath.normpath(posixpath.join(folder, name)) for folder in folders)
        inside = (path for path in paths if not path.startswith(("/", "..")))
        if found := next((found for path in inside if (found := job.tree.find(path)) and found.is_file), None):
            yield found, not match[1]


def _locate(said: str, main: str, files: dict[str, str]) -> RenderError:
    place = next((match for match in _PLACE.finditer(said) if match[1] in files), None)
    problem = said.partition("\n")[0].removeprefix("RUNTIME ERROR: ")
    problem = re.sub(r"^\S+:\(?\d+:\d+\S* ", "", problem)
    return RenderError(f"jsonnet: {problem}", place[1] if place else main, int(place[2]) if place else 0)
