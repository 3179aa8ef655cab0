"""One thing that is wrong with an app: what, the evidence, where in Git, and the fix."""

from dataclasses import dataclass, replace

from tiphys.model.limits import shorten
from tiphys.model.manifest import IN_APPLICATION, Origin
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json, ResourceKey

ERROR, WARNING, INFO = SEVERITIES = ("error", "warning", "info")
# The condition that carries an unwell app's first finding.
HEADLINE = "RootCauseWarning"
_MOST_EVIDENCE = 40


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: str
    resource: ResourceKey
    summary: str  # it holds no duration or count that keeps changing, since it is written to the app's status
    evidence: tuple[str, ...]
    fix: str
    source: Origin | None = None
    app: str = ""
    ignorable: tuple[str, ...] = ()  # the fields at stake, each as a JSON pointer or a jq expression

    def for_output(self, app: str) -> "Finding":
        lines = [shorten(mask_text(line), 1000) for line in self.evidence if line]
        more = [f"and {len(lines) - _MOST_EVIDENCE} more"] if len(lines) > _MOST_EVIDENCE else []
        return replace(
            self,
            summary=shorten(mask_text(" ".join(self.summary.split())), 500),
            evidence=(*lines[:_MOST_EVIDENCE], *more),
            fix=mask_text(self.fix.strip("\n")),
            source=None if self.source and self.source.file.startswith(IN_APPLICATION) else self.source,
            app=app,
        )

    def to_json(self) -> Json:
        return {
            "code": self.code,
            "severity": self.severity,
            "app": self.app,
            "resource": self.resource._asdict(),
            "summary": self.summary,
            "evidence": list(self.evidence),
            "fix": self.fix,
            "source": self.source._asdict() if self.source else None,
        }
