"""Where an Application's manifests come from."""

import re
from dataclasses import dataclass, field

from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, dig, maps_at

_KNOWN_FIELDS = ("repoURL", "path", "chart", "targetRevision", "name", "ref", "directory", "helm", "kustomize")
_URL = re.compile(r"(?:(?P<scheme>[a-zA-Z+]+)://)?(?:[^/]*@)?(?P<host>[^/:]*)(?::\d+(?=/))?[:/]*(?P<path>.*)")


@dataclass(frozen=True, slots=True)
class Source:
    url: str
    path: str
    chart: str
    revision: str
    ref: str
    raw: Json  # status repeats it, and each renderer reads its own section
    where: str = field(compare=False)

    @classmethod
    def parse(cls, fields: Fields) -> "Source":
        fields.allow_only(_KNOWN_FIELDS)
        url, path, chart, ref = (fields.text(name).strip() for name in ("repoURL", "path", "chart", "ref"))
        if not url:
            raise InvalidSpec(f"{fields.path}.repoURL is required")
        if fields.has("plugin"):
            raise InvalidSpec(f"{fields.path}.plugin is not supported by Tiphys")
        if chart and ref:
            raise InvalidSpec(f"{fields.path} has both chart and ref; only a Git repository can have a ref")
        if url.startswith("oci://") and not chart:
            url, _, chart = url.rstrip("/").rpartition("/")
        return cls(url, path, chart, fields.text("targetRevision").strip() or "HEAD", ref, fields.raw, fields.path)

    @property
    def passes_credentials(self) -> bool:
        return dig(self.raw, "helm", "passCredentials") is True

    @property
    def has_manifests(self) -> bool:
        """One of several sources may be there only for its values files."""
        return bool(self.path or self.chart)


@dataclass(frozen=True, slots=True)
class SourceList:
    """Argo CD writes `source` and `revision` for an app of one source, and `sources` and `revisions` for a list."""

    items: tuple[Source, ...]
    is_list: bool

    @classmethod
    def parse(cls, holder: Fields) -> "SourceList":
        """From a spec, an operation or a sync result."""
        if listed := holder.children("sources"):
            items = tuple(map(Source.parse, listed))
            refs = [source.ref for source in items if source.ref]
            if len(refs) != len(set(refs)):
                raise InvalidSpec(f"{holder.path}.sources uses one ref twice")
            if idle := next((source for source in items if not source.has_manifests and not source.ref), None):
                raise InvalidSpec(f"{idle.where} needs a path, a chart or a ref")
            return cls(items, is_list=True)
        source = Source.parse(holder.child("source"))
        if not source.has_manifests:
            raise InvalidSpec(f"{source.where} needs a path or a chart; write `path: .` for the top of the repository")
        return cls((source,), is_list=False)

    def to_json(self, revisions: tuple[str, ...]) -> Json:
        if self.is_list:
            return {"sources": [source.raw for source in self.items], "revisions": list(revisions)}
        return {"source": self.items[0].raw, "revision": revisions[0]}


def sources_in(holder: object) -> list[Json]:
    """As written, in either form. Beside a list, Argo CD stores an empty `source`."""
    return maps_at(holder, "sources") or (
        [one] if isinstance(one := dig(holder, "source"), dict) and any(one.values()) else []
    )


def revisions_in(holder: object) -> tuple[str, ...]:
    if isinstance(listed := dig(holder, "revisions"), list) and listed:
        return tuple(str(revision or "") for revision in listed)
    return (str(one),) if (one := dig(holder, "revision")) else ()


def short_revisions(holder: object) -> str:
    return ",".join(text[:7] if re.fullmatch(r"[0-9a-f]{40}", text) else text for text in revisions_in(holder))


def repository_identity(url: str) -> str:
    """The same text for a repository's web, HTTPS and SSH addresses."""
    parts = _URL.match(url.strip().lower())
    assert parts, "every group of the pattern is optional"
    return f"{parts['host']}/{parts['path'].rstrip('/').removesuffix('.git')}"
