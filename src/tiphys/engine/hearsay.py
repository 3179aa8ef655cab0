"""What an app's status tells of a comparison that another process made."""

from collections.abc import Callable, Iterator

from tiphys.model.application import REFRESH, Application
from tiphys.model.live import HEALTHY, OUT_OF_SYNC, SYNCED, UNKNOWN
from tiphys.model.objects import APPLICATION, APPLICATION_SET, ResourceKey, dig
from tiphys.model.source import revisions_in, sources_in

BRINGERS_OF_APPS = (APPLICATION, APPLICATION_SET)

ListedCommit = Callable[[str, str], str | None]  # what a revision of a repository now stands for, where that is known


def is_up_to_date(app: Application) -> bool:
    """Whether the status is about the present spec."""
    compared, spec = app.section("status", "sync", "comparedTo"), app.section("spec")
    same = sources_in(compared) == sources_in(spec) and compared.get("destination") == (spec.get("destination") or {})
    return same and REFRESH not in app.annotations


def has_compared(app: Application, listed_commit: ListedCommit) -> bool:
    """An app that fails before it gets as far as a commit has had its say too."""
    revisions = revisions_in(app.section("status", "sync"))
    if not is_up_to_date(app) or not revisions:
        return is_up_to_date(app) and app.text("status", "sync", "status") == UNKNOWN
    pairs = zip(_listed_commits(app, listed_commit), revisions, strict=False)
    return all(listed in (None, revision) for listed, revision in pairs)


def has_missed_a_commit(app: Application, listed_commit: ListedCommit) -> bool:
    """Whether it failed before it got as far as a commit that can now be had, as in an outage that has just ended."""
    has_failed = any(row.get("type") == "ComparisonError" for row in app.conditions)
    if not has_failed or revisions_in(app.section("status", "sync")):
        return False
    return any(_listed_commits(app, listed_commit))


def _listed_commits(app: Application, listed_commit: ListedCommit) -> Iterator[str | None]:
    for source in sources_in(app.section("spec")):
        yield listed_commit(str(source.get("repoURL")), str(source.get("targetRevision") or "HEAD"))


def is_well_by_status(app: Application) -> bool:
    return (app.text("status", "sync", "status"), app.text("status", "health", "status")) == (SYNCED, HEALTHY)


def brings_apps_by_status(app: Application) -> bool:
    automated = dig(app.body, "spec", "syncPolicy", "automated")
    due = (row for row in app.resources if row.get("status") == OUT_OF_SYNC and not row.get("requiresPruning"))
    is_automated = isinstance(automated, dict) and automated.get("enabled") is not False
    return is_automated and any(ResourceKey.from_row(row).group_kind in BRINGERS_OF_APPS for row in due)
