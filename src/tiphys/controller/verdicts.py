"""Comparing each of an app's objects: locally where that settles it, else by a dry run, and neither twice."""

from collections.abc import Sequence
from dataclasses import dataclass

from tiphys.engine.compare import LocalDifference, compare_locally, conclude
from tiphys.engine.comparison import Live, Verdict
from tiphys.engine.ignore import Ignored
from tiphys.engine.normal_form import declarable
from tiphys.engine.targets import Target
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.errors import ApiError, Conflict
from tiphys.kube.live_state import LiveState
from tiphys.kube.writes import Writer
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.live import LiveObject
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.packed import pack

_ATTEMPTS = 4


@dataclass(slots=True)
class _Known:
    ignored: Ignored
    live_version: str
    live_hash: int  # of what Git can declare, so a change of status does not count
    verdict: Verdict


class Verdicts:
    """One app's."""

    def __init__(self, dry_runs: Writer, live_state: LiveState) -> None:
        self._dry_runs, self._live_state = dry_runs, live_state
        self._known: dict[bytes, _Known] = {}

    async def compare(
        self, targets: Sequence[Target], live: Live, rules: Sequence[IgnoreRule]
    ) -> dict[ResourceKey, Verdict]:
        verdicts: dict[ResourceKey, Verdict] = {}
        open_questions: list[tuple[Target, LiveObject, Ignored]] = []
        for target in targets:
            if (found := live.get(target.key)) and not target.directives.skipped:
                ignored = Ignored.for_resource(target.key, rules)
                if verdict := self._recall(target, found, ignored):
                    verdicts[target.key] = verdict
                else:
                    open_questions.append((target, found, ignored))
        answers = await map_concurrently(lambda question: self._decide(*question), open_questions)
        # Room is left for a second version of each, as when an older commit is being synced.
        if len(self._known) > 2 * len(targets):
            self._known = {target.data: self._known[target.data] for target in targets if target.data in self._known}
        return verdicts | {target.key: answer for (target, _, _), answer in zip(open_questions, answers, strict=True)}

    def note_written(self, target: Target, body: Json, rules: Sequence[IgnoreRule]) -> None:
        """What the server made of a manifest is, by definition, in sync with it."""
        self._remember(target, body, Ignored.for_resource(target.key, rules), Verdict())

    def clear(self) -> None:
        self._known.clear()

    def _recall(self, target: Target, live: LiveObject, ignored: Ignored) -> Verdict | None:
        known = self._known.get(target.data)
        if not known or known.ignored != ignored:
            return None
        if known.live_version != live.version:
            if known.live_hash != _hash(live.body):
                return None
            known.live_version = live.version
        return known.verdict

    async def _decide(self, target: Target, found: LiveObject, ignored: Ignored) -> Verdict:
        desired, live = target.body, found.body
        for attempt in range(1, _ATTEMPTS + 1):
            local = compare_locally(desired, live, ignored)
            try:
                predicted = await self._predict(desired, live, local, ignored) if local.needs_server else None
            except Conflict:
                if attempt == _ATTEMPTS or not (newer := await self._live_state.reload(found.kind, found.key)):
                    raise
                live = newer.body
            except ApiError:
                return _verdict(desired, live, local, None, ignored)  # a refusal may pass, so it is not remembered
            else:
                return self._remember(target, live, ignored, _verdict(desired, live, local, predicted, ignored))
        raise AssertionError("the last attempt returns or raises")

    async def _predict(self, desired: Json, live: Json, local: LocalDifference, ignored: Ignored) -> Json:
        desired = ignored.kept_as_live(desired, live)
        if local.maybe_left_git:
            # Only an update takes out what an update wrote. Defaults come back; the rest has left Git.
            return (await self._dry_runs.update(desired, live)).body
        return (await self._dry_runs.apply(desired, live)).body

    def _remember(self, target: Target, live: Json, ignored: Ignored, verdict: Verdict) -> Verdict:
        self._known[target.data] = _Known(ignored, live["metadata"]["resourceVersion"], _hash(live), verdict)
        return verdict


def _verdict(desired: Json, live: Json, local: LocalDifference, predicted: Json | None, ignored: Ignored) -> Verdict:
    hides_a_change = bool(ignored) and compare_locally(desired, live, Ignored()).declared != local.declared
    return Verdict(conclude(local, live, predicted, ignored), hides_a_change)


def _hash(body: Json) -> int:
    return hash(pack(declarable(body)))
