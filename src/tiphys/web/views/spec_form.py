"""An application's spec as the fields of a form, and back."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tiphys.kube.errors import Unreachable
from tiphys.model.documents import read_documents, read_value
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.objects import Json, dig, maps_at, merge_patch, without_empty
from tiphys.model.packed import copy
from tiphys.model.yaml_text import to_yaml
from tiphys.web.visit import WrongFields


class Input(NamedTuple):
    name: str  # its path in the spec, except for the few in `_put_special`
    label: str
    kind: str = "text"  # or flag, lines, pairs, yaml
    hint: str = ""
    value: Any = ""


class Section(NamedTuple):
    title: str
    inputs: list[Input]
    is_folded: bool = False


_SOURCE = (
    Input("repoURL", "Repository", hint="A Git or Helm repository"),
    Input("targetRevision", "Revision", hint="A branch, a tag, a commit or a chart's version"),
    Input("path", "Path", hint="The folder in Git; . for the top"),
    Input("chart", "Chart", hint="In place of a path, for a Helm repository"),
)
_TOOLS = {
    "Helm": (
        Input("helm.parameters", "Parameters", "pairs", "One NAME=VALUE to a line"),
        Input("helm.valueFiles", "Value files", "lines", "One to a line"),
        Input("helm.valuesObject", "Values", "yaml", "YAML"),
        Input("helm.releaseName", "Release name", hint="The application's name, if empty"),
    ),
    "Kustomize": (
        Input("kustomize.images", "Images", "lines", "One NAME:TAG or OLD=NEW:TAG to a line"),
        Input("kustomize.namePrefix", "Name prefix"),
    ),
    "Directory": (Input("directory.recurse", "Read subfolders too", "flag"),),
}
_DESTINATION = (
    Input("project", "Project"),
    Input("cluster", "Cluster", hint="Its address or its name"),
    Input("destination.namespace", "Namespace"),
)
_POLICY = (
    Input("automated", "Automated", "flag", "Sync each new commit"),
    Input("prune", "Prune", "flag", "An automated sync deletes what leaves Git"),
    Input("selfHeal", "Self-heal", "flag", "An automated sync undoes edits in the cluster"),
    Input("syncPolicy.syncOptions", "Sync options", "lines", "One to a line, such as CreateNamespace=true"),
)
_IGNORED = Input("ignoreDifferences", "ignoreDifferences", "yaml", "A YAML list of group, kind, name and jsonPointers")
# Which field a refusal is about; the first that fits.
_BLAMES = (
    (r"no branch, tag or commit|no tag in the range|has no version", "targetRevision"),
    (r"no such folder|needs a path", "path"),
    (r"has no chart", "chart"),
    (r"destination namespace", "destination.namespace"),
    (r"destination|the cluster \S+ (is|does)", "cluster"),
    (r"repoURL|repositor", "repoURL"),
    (r"project", "project"),
    (r"syncOptions", "syncPolicy.syncOptions"),
)


def sections_of(spec: Json, status: Json | None = None) -> list[Section]:
    """The parameters of a tool that the source is not known to use are folded away."""
    listed = maps_at(spec, "sources")
    prefixes = [f"sources.{at}" for at in range(len(listed))] or ["source"]
    types = dig(status, "sourceTypes") or [dig(status, "sourceType")]
    sections = []
    for at, prefix in enumerate(prefixes):
        number = f" {at + 1}" if listed else ""
        sections.append(Section(f"Source{number}", [one._replace(name=f"{prefix}.{one.name}") for one in _SOURCE]))
        for tool, inputs in _TOOLS.items():
            is_used = (types[at : at + 1] == [tool] and tool != "Directory") or _at(spec, f"{prefix}.{tool.lower()}")
            title = f"{tool} parameters{number and ' of source'}{number}"
            sections.append(Section(title, [one._replace(name=f"{prefix}.{one.name}") for one in inputs], not is_used))
    sections += (Section("Destination", list(_DESTINATION)), Section("Sync policy", list(_POLICY)))
    sections.append(Section("Ignored differences", [_IGNORED], is_folded=status is None))
    return [one._replace(inputs=[each._replace(value=_shown(spec, each)) for each in one.inputs]) for one in sections]


def revised(spec: Json, form: Fields) -> Json:
    """With those fields that the form has. Raises WrongFields."""
    spec, errors = copy(spec), {}
    for one in (one for section in sections_of(spec) for one in section.inputs if form.has(one.name)):
        try:
            if not _put_special(spec, one.name, form):
                _put(spec, one.name.split("."), _read(one, form, _at(spec, one.name)))
        except TiphysError as error:
            errors[one.name] = str(error)
    if errors := _omissions(spec, form) | errors:
        raise WrongFields(errors)
    return spec


@contextlib.contextmanager
def blaming_fields(spec: Json) -> Iterator[None]:
    """A refusal inside the block is put beside the field that it is about, where that can be told."""
    try:
        yield
    except (WrongFields, Unreachable):
        raise
    except TiphysError as error:
        ending = next((name for pattern, name in _BLAMES if re.search(pattern, str(error))), None)
        names = [one.name for section in sections_of(spec) for one in section.inputs]
        if len(blamed := [name for name in names if ending and f".{name}".endswith(f".{ending}")]) == 1:
            raise WrongFields({blamed[0]: str(error)}) from None
        raise


def one_map(text: str) -> Json:
    documents = [document.value for document in read_documents(text.replace("\r\n", "\n"), "line")]
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise TiphysError("this must be one YAML document that is a map")
    return documents[0]


def _shown(spec: Json, one: Input) -> Any:
    switches = dig(spec, "syncPolicy", "automated")
    if one.name == "automated":
        return isinstance(switches, dict) and switches.get("enabled") is not False
    if one.name == "cluster":
        return dig(spec, "destination", "server") or dig(spec, "destination", "name") or ""
    value = dig(switches, one.name) if one.name in ("prune", "selfHeal") else _at(spec, one.name)
    if one.kind == "flag" or not value:
        return bool(value) if one.kind == "flag" else ""
    if one.kind in ("lines", "pairs") and isinstance(value, list):
        return "\n".join(map(_line_of, value))
    return to_yaml(value) if one.kind == "yaml" else value


def _line_of(item: Any) -> str:
    text = f"{item.get('name')}={item.get('value', '')}" if isinstance(item, dict) else str(item)
    return text.replace("\n", "\\n")


def _read(one: Input, form: Fields, stored: Any) -> Any:
    if one.kind == "flag":
        return form.flag(one.name)
    text = form.text(one.name).replace("\r\n", "\n")
    lines = [line for line in text.split("\n") if line.strip()]
    if one.kind == "pairs":
        return [_pair(line, maps_at({"": stored}, "")) for line in lines]
    if one.kind == "yaml" and one.name == _IGNORED.name:
        rules = Fields({one.name: read_value(text, "line")}, "spec").children(one.name)
        return [rule.raw for rule in rules if IgnoreRule.parse(rule)]
    if one.kind == "yaml":
        return one_map(text) if text.strip() else None
    return [line.strip() for line in lines] if one.kind == "lines" else text.strip()


def _pair(line: str, stored: list[Json]) -> Json:
    """What a line cannot show, such as forceString or a line break, is kept."""
    if same := next((entry for entry in stored if _line_of(entry) == line), None):
        return same
    name, separator, value = line.partition("=")
    if not separator or not name.strip():
        raise TiphysError(f"{line[:100]!r} is not NAME=VALUE")
    known = next((entry for entry in stored if entry.get("name") == name.strip()), {})
    return known | {"name": name.strip(), "value": value}


def _put_special(spec: Json, name: str, form: Fields) -> bool:
    if name == "cluster":
        cluster = form.text(name).strip()
        chosen = {"server": None, "name": None} | {"server" if "://" in cluster else "name": cluster}
        spec["destination"] = merge_patch(spec.get("destination"), chosen)
    elif name in ("automated", "prune", "selfHeal"):
        # With automation off, the other two switches are kept for when it is on again.
        stored = dig(spec, "syncPolicy", "automated")
        switches = dict(stored) if isinstance(stored, dict) else {"enabled": False}
        is_on = form.flag(name) if name == "automated" else switches.get("enabled") is not False
        switches = without_empty(
            switches | {"enabled": None} | ({} if name == "automated" else {name: form.flag(name)})
        )
        _put(spec, ["syncPolicy", "automated"], switches if is_on or not switches else switches | {"enabled": False})
        if is_on and not switches:
            spec["syncPolicy"] = (spec.get("syncPolicy") or {}) | {"automated": {}}
    else:
        return False
    return True


def _omissions(spec: Json, form: Fields) -> dict[str, str]:
    """Only in fields that were edited, so that a broken app can still have its automation turned off."""
    needed = {
        "project": not spec.get("project") and "Name a project, such as default.",
        "cluster": not any(dig(spec, "destination", part) for part in ("server", "name")) and "Name a cluster.",
        "source.repoURL": not _at(spec, "source.repoURL") and "Enter the repository's address.",
        "source.path": not (_at(spec, "source.path") or _at(spec, "source.chart")) and "Enter a path or a chart.",
    }
    return {name: message for name, message in needed.items() if message and form.has(name)}


def _at(value: Any, name: str) -> Any:
    for step in name.split("."):
        value = value[int(step)] if step.isdecimal() else dig(value, step)
    return value


def _put(holder: Any, steps: list[str], value: Any) -> None:
    """An empty value is removed, and so is a map that it leaves empty."""
    step, *rest = steps
    if step.isdecimal():
        _put(holder[int(step)], rest, value)
        return
    if rest:
        below = holder.get(step) if isinstance(holder.get(step), dict | list) else {}
        _put(below, rest, value)
        value = below
    if value:
        holder[step] = value
    else:
        holder.pop(step, None)
