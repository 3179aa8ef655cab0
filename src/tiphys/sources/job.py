"""Everything that one render may depend on."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tiphys.model.errors import RenderError
from tiphys.model.source import Source
from tiphys.sources.tree import Found, Tree

_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})", re.ASCII)


class Capabilities(NamedTuple):
    """What Helm charts may ask about the cluster."""

    version: str
    api_versions: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    app: str
    project: str
    namespace: str
    source: Source
    most_bytes: int
    kustomize_options: str = ""


@dataclass
class Job:
    request: Request
    commit: str
    capabilities: Capabilities
    tree: Tree
    uses_commit: bool = False
    uses_capabilities: bool = False
    secrets: list[str] = field(default_factory=list)  # seen in its files, to be kept out of its errors

    def file(self, path: str, named_in: str) -> Found:
        found = self.tree.find(path)
        if not found or not found.is_file:
            raise RenderError(f"there is no such file, but {named_in} names it", path)
        return found

    def substitute(self, text: str) -> str:
        """Fill in Argo CD's build environment. `$$` is a dollar sign; an unknown variable is empty."""
        return _VARIABLE.sub(lambda match: match[1] or self._variable(match[2] or match[3]), text)

    def _variable(self, name: str) -> str:
        self.uses_commit |= name.startswith("ARGOCD_APP_REVISION")
        self.uses_capabilities |= name.startswith("KUBE_")
        source = self.request.source
        return {
            "ARGOCD_APP_NAME": self.request.app,
            "ARGOCD_APP_NAMESPACE": self.request.namespace,
            "ARGOCD_APP_PROJECT_NAME": self.request.project,
            "ARGOCD_APP_REVISION": self.commit,
            "ARGOCD_APP_REVISION_SHORT": self.commit[:7],
            "ARGOCD_APP_REVISION_SHORT_8": self.commit[:8],
            "ARGOCD_APP_SOURCE_REPO_URL": source.url,
            "ARGOCD_APP_SOURCE_PATH": source.path,
            "ARGOCD_APP_SOURCE_TARGET_REVISION": source.raw.get("targetRevision") or "",
            "KUBE_VERSION": self.capabilities.version,
            "KUBE_API_VERSIONS": ",".join(self.capabilities.api_versions),
        }.get(name, "")
