"""The files that a kustomization needs, found by following its references."""

import re
from collections.abc import Iterator
from typing import Any

from tiphys.model.documents import Document, decode, read_documents, read_value
from tiphys.model.errors import LimitExceeded, RenderError
from tiphys.model.manifest import Origin
from tiphys.model.masking import mask_text, secret_values
from tiphys.model.objects import Json, dig, maps_at
from tiphys.model.packed import pack
from tiphys.sources.job import Job
from tiphys.sources.tree import Found, join

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_PLUGIN_FIELDS = ("generators", "transformers", "validators")
_YAML_FIELDS = ("resources", "bases", "components", "crds", "configurations", "patchesStrategicMerge", *_PLUGIN_FIELDS)
_REMOTE = re.compile(r"\w+://|git@|git::|[\w.-]+@[\w.-]+:|(github\.com|gitlab\.com|bitbucket\.org)[/:]", re.IGNORECASE)
_DEEPEST = 100


def find_kustomization(job: Job, folder: str) -> Found | None:
    return next((found for name in FILE_NAMES if (found := job.tree.find(join(folder, name)))), None)


class Inputs:
    def __init__(self, job: Job) -> None:
        self.files: dict[str, bytes] = {}
        self.origins: dict[str, list[tuple[str, Origin]]] = {}  # by kind: each object's name before any prefix
        self.syntax_errors: list[RenderError] = []
        self._job = job

    def read_kustomization(self, file: Found) -> Json:
        data = self.files[file.path] = self._job.tree.read(file)
        value = read_value(decode(data), file.path) or {}
        if not isinstance(value, dict):
            raise RenderError("a kustomization must be a map", file.path, 1)
        return value

    def follow(self, kustomization: Json, file: str, depth: int = 0) -> None:
        if depth > _DEEPEST:
            raise LimitExceeded(f"kustomizations refer to each other deeper than the limit of {_DEEPEST}", file)
        # Kustomize reads field names in any case.
        fields = {name.lower(): value for name, value in kustomization.items()}
        if fields.get("helmcharts") or fields.get("helmchartinflationgenerator"):
            raise RenderError("helmCharts in a kustomization is not supported by Tiphys", file)
        for field in _YAML_FIELDS:
            for reference in _texts(fields.get(field.lower())):
                documents = self._add(reference, file, depth)
                if field in _PLUGIN_FIELDS:
                    for document in documents:
                        self._follow_plugin(document.value, file, depth)
        for field in ("patches", "patchesjson6902", "replacements"):
            for entry in maps_at(fields, field):
                self._add_each(entry.get("path"), file, depth)
        self._add_each(dig(fields, "openapi", "path"), file, depth)
        for field in ("configmapgenerator", "secretgenerator"):
            for generator in maps_at(fields, field):
                self._follow_generator(generator, file, secret=field == "secretgenerator")

    def _follow_plugin(self, plugin: Any, file: str, depth: int) -> None:
        """A built-in plugin's settings name files as the kustomization's own fields do."""
        if isinstance(plugin, dict):
            for holder in (plugin, *maps_at(plugin, "replacements")):
                for field in ("path", "paths", "targetFilePath"):
                    self._add_each(holder.get(field), file, depth)
            self._follow_generator(plugin, file, secret=plugin.get("kind") == "SecretGenerator")

    def _follow_generator(self, generator: Json, file: str, *, secret: bool) -> None:
        assignments = list(_texts(generator.get("literals")))
        for field in ("files", "envs", "env"):
            for reference in _texts(generator.get(field)):
                found = self._find(reference.partition("=")[2] or reference, file)
                if found.is_file:
                    self.files[found.path] = self._job.tree.read(found)
                    assignments += decode(self.files[found.path]).splitlines() if secret else []
        if secret:
            self._job.secrets += (line.partition("=")[2] or line for line in assignments)

    def _add_each(self, references: Any, file: str, depth: int) -> None:
        for reference in _texts(references):
            self._add(reference, file, depth)

    def _add(self, reference: str, file: str, depth: int) -> list[Document]:
        if "\n" in reference or reference.startswith("{"):
            return self._parse(reference, file)
        found = self._find(reference, file)
        if found.is_file:
            self.files[found.path] = self._job.tree.read(found)
            return self._parse(decode(self.files[found.path]), found.path)
        nested = find_kustomization(self._job, found.real_path)
        if not nested:
            raise RenderError(f"the folder {reference} has no kustomization.yaml", file, self._line_of(reference, file))
        if nested.path not in self.files:
            self.follow(self.read_kustomization(nested), nested.path, depth + 1)
        if found.real_path != found.path:
            # The private folder has no links, so a stand-in points to the real one.
            up = "../" * (found.path.count("/") + 1)
            real = read_value(decode(self.files[nested.path]), nested.path)
            self.files[join(found.path, FILE_NAMES[0])] = _stand_in(real, up + found.real_path)
        return []

    def _find(self, reference: str, file: str) -> Found:
        line = self._line_of(reference, file)
        if _REMOTE.match(reference):
            raise RenderError(f"remote references are not supported by Tiphys: {mask_text(reference)}", file, line)
        try:
            path = join(file.rpartition("/")[0], reference)
        except RenderError as error:
            raise RenderError(error.problem, file, line) from None
        if not (found := self._job.tree.find(path)):
            raise RenderError(f"{reference} does not exist", file, line)
        return found

    def _parse(self, text: str, file: str) -> list[Document]:
        """Kustomize's parser accepts some YAML that ours does not, so an error counts only if Kustomize fails too."""
        try:
            documents = list(read_documents(text, file))
        except LimitExceeded:
            raise
        except RenderError as error:
            self.syntax_errors.append(error)
            return []
        for value, line in documents:
            if isinstance(value, dict):
                self._job.secrets += secret_values(value)
                named = (str(dig(value, "metadata", "name")), Origin(file, line))
                self.origins.setdefault(str(value.get("kind")), []).append(named)
        return documents

    def _line_of(self, reference: str, file: str) -> int:
        before, found, _ = self.files[file].partition(reference.encode())
        return before.count(b"\n") + 1 if found else 0


def _stand_in(kustomization: Any, target: str) -> bytes:
    if dig(kustomization, "kind") == "Component":
        return pack({"apiVersion": kustomization.get("apiVersion"), "kind": "Component", "components": [target]})
    return pack({"resources": [target]})


def _texts(value: Any) -> Iterator[str]:
    return (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item)
