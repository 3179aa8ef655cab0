"""The author and the message of the commits that an app's status names."""

import contextlib

from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json
from tiphys.model.source import revisions_in, short_revisions, sources_in
from tiphys.service.app_calls.revisions import revision_metadata
from tiphys.service.session import Session

_MOST_KNOWN = 2000
_known: dict[tuple[str, str, str], Json] = {}  # a commit never changes; each app has its own, as it has its own logins


async def commits_of(session: Session, app: Application, holder: Json) -> list[Json]:
    """`holder` is `status.sync`, or an entry of the history or the logbook. What Git cannot tell is left out."""
    entry_id = holder["id"] if isinstance(holder.get("id"), int) else None
    sources = sources_in(app.section("spec") if entry_id is None else holder)
    commits = []
    for index, (source, revision) in enumerate(zip(sources, revisions_in(holder), strict=False)):
        key = (app.uid, str(source.get("repoURL")), revision)
        if key not in _known and revision and not source.get("chart"):
            with contextlib.suppress(TiphysError):
                _remember(key, await revision_metadata(session, app, revision, index, entry_id))
        commits.append({"revision": short_revisions({"revision": revision}), "source": source} | _known.get(key, {}))
    return commits


def _remember(key: tuple[str, str, str], metadata: Json) -> None:
    if len(_known) >= _MOST_KNOWN:
        del _known[next(iter(_known))]
    _known[key] = metadata | {"subject": metadata["message"].partition("\n")[0]}
