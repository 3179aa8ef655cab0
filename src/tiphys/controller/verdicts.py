"""Comparing each of an app's objects: locally where that settles it, else by a dry run, and neither twice."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiphys.engine.changes import Change
from tiphys.engine.compare import LocalDifference, compare_locally, conclude, rewritten
from tiphys.engine.comparison import Live, Verdict
from tiphys.engine.edits import additions
from tiphys.engine.ignore import Ignored, Steps
from tiphys.engine.normal_form import declarable
from tiphys.engine.targets import Target
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.errors import ApiError, Conflict
from tiphys.kube.live_state import LiveState
from tiphys.kube.writes import Writer, Written
from tiphys.model import limits
from tiphys.model.errors import InvalidSpec
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.live import LiveObject
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.packed import pack
from tiphys.scripts.pool import ScriptError, Scripts

_ATTEMPTS = 4
# Expressions that failed would fail again at each change in the cluster, perhaps after a second's work.
_BAN_SECONDS = 30
# An older dry run may predate a policy or a lost permission.
_FRESH_SECONDS = 5


@dataclass(slots=True)
class _Known:
    ignored: Ignored
    live_version: str
    live_hash: int  # of what Git can declare, so a change of status does not count
    verdict: Verdict
    accepted_at: float = -math.inf  # when the server last accepted its apply
    is_literal: bool = True  # every declared value was live as written


class Verdicts:
    """One app's."""

    def __init__(self, dry_runs: Writer, live_state: LiveState, scripts: Scripts) -> None:
        self.dry_runs, self._live_state, self._scripts = dry_runs, live_state, scripts
        self._known: dict[bytes, _Known] = {}
        self._banned: dict[tuple[str, ...], tuple[float, str]] = {}

    async def compare(
        self, targets: Sequence[Target], live: Live, rules: Sequence[IgnoreRule], *, heals: bool
    ) -> dict[ResourceKey, Verdict]:
        """Raises InvalidSpec if a jq expression fails.

        If the app `heals`, a plain edit needs no dry run: the write that follows shows whether it can be undone.
        """
        verdicts: dict[ResourceKey, Verdict] = {}
        open_questions: list[tuple[Target, LiveObject, Ignored]] = []
        for target in targets:
            if (found := live.get(target.key)) and not target.directives.skipped:
                ignored = Ignored.for_resource(target.key, rules)
                if verdict := self._recall(target, found, ignored):
                    verdicts[target.key] = verdict
                else:
                    open_questions.append((target, found, ignored))
        answers = await map_concurrently(lambda question: self._decide(*question, heals), open_questions)
        # Room is left for a second version of each, as when an older commit is being synced.
        if len(self._known) > 2 * len(targets):
            self._known = {target.data: self._known[target.data] for target in targets if target.data in self._known}
        return verdicts | {target.key: answer for (target, _, _), answer in zip(open_questions, answers, strict=True)}

    async def with_selections(self, ignored: Ignored, desired: Json, live: Json) -> Ignored:
        if not ignored.expressions:
            return ignored
        return replace(
            ignored, in_desired=await self._select(ignored, desired), in_live=await self._select(ignored, live)
        )

    async def additions(self, target: Target, found: LiveObject, rules: Sequence[IgnoreRule]) -> tuple[Change, ...]:
        """For a strict app. A count of replicas is no addition: taking it out would scale to one."""
        desired, live = target.body, found.body
        if not additions(desired, live, Ignored()):
            return ()
        ignored = await self.with_selections(Ignored.for_resource(target.key, rules), desired, live)
        return tuple(change for change in additions(desired, live, ignored) if change.path != ("spec", "replicas"))

    def only_changes(self, target: Target, live: LiveObject) -> tuple[Change, ...]:
        """Empty unless they are known, and are all that a sync of this object has to see to."""
        known = self._known.get(target.data)
        verdict = known and self._recall(target, live, known.ignored)
        return verdict.changes if verdict and verdict == Verdict(verdict.changes) else ()

    def was_just_accepted(self, target: Target) -> bool:
        known = self._known.get(target.data)
        return known is not None and time.monotonic() < known.accepted_at + _FRESH_SECONDS

    def note_written(self, target: Target, written: Written, rules: Sequence[IgnoreRule]) -> None:
        """What the server made of a manifest is, by definition, in sync with it."""
        ignored = Ignored.for_resource(target.key, rules)
        if written.is_whole and not ignored.expressions:  # which are still to be tried
            self._remember(target, written.body, ignored, Verdict(unknown_fields=written.unknown_fields))

    def clear(self) -> None:
        self._known.clear()
        self._banned.clear()

    def _recall(self, target: Target, live: LiveObject, ignored: Ignored) -> Verdict | None:
        known = self._known.get(target.data)
        if not known or (known.ignored is not ignored and known.ignored != ignored):
            return None
        if known.live_version != live.version:
            if known.live_hash != _hash(live.body):
                return None
            known.live_version = live.version
        return known.verdict

    async def _decide(self, target: Target, found: LiveObject, rules: Ignored, heals: bool) -> Verdict:
        for _ in range(_ATTEMPTS):
            desired, live = target.body, found.body
            ignored = await self.with_selections(rules, desired, live)
            local = compare_locally(desired, live, ignored)
            is_settled = not local.needs_server or (heals and local.is_plain_edit and self._was_in_sync(target, rules))
            try:
                predicted = None if is_settled else await self._predict(desired, live, local, ignored)
            except Conflict:
                found = await self._live_state.reload(found.kind, found.key) or found
            except ApiError as refusal:  # which may pass, so it is not remembered
                verdict = _verdict(desired, live, local, None, ignored)
                return replace(verdict, refusal=str(refusal))
            else:
                if predicted and ignored.expressions:
                    ignored = replace(ignored, in_predicted=await self._select(ignored, predicted.body))
                verdict = self._remember(target, live, rules, _verdict(desired, live, local, predicted, ignored))
                self._known[target.data].is_literal = not local.declared
                if predicted and not ignored and not local.maybe_left_git:
                    self._known[target.data].accepted_at = time.monotonic()
                return verdict
        raise Conflict(409, f"{target.key} keeps changing")

    def _was_in_sync(self, target: Target, rules: Ignored) -> bool:
        """Then the server is known to take this manifest as it is written."""
        known = self._known.get(target.data)
        return known is not None and known.is_literal and known.ignored == rules and known.verdict == Verdict()

    async def _predict(self, desired: Json, live: Json, local: LocalDifference, ignored: Ignored) -> Written:
        desired = ignored.kept_as_live(desired, live)
        if local.maybe_left_git:
            # Only an update takes out what an update wrote. Defaults come back; the rest has left Git.
            return await self.dry_runs.update(desired, live)
        return await self.dry_runs.apply(desired, live)

    async def _select(self, ignored: Ignored, body: Json) -> list[Steps]:
        expressions = ignored.expressions
        until, problem = self._banned.get(expressions, (0, ""))
        if time.monotonic() >= until:
            try:
                return list(
                    await self._scripts.run("jq", limits.SCRIPT_SECONDS, expressions=expressions, body=declarable(body))
                )
            except ScriptError as error:
                problem = f"jqPathExpressions {', '.join(expressions)}: {error}"
                self._banned[expressions] = (time.monotonic() + _BAN_SECONDS, problem)
        raise InvalidSpec(problem)

    def _remember(self, target: Target, live: Json, ignored: Ignored, verdict: Verdict) -> Verdict:
        self._known[target.data] = _Known(ignored, live["metadata"]["resourceVersion"], _hash(live), verdict)
        return verdict


def _verdict(desired: Json, live: Json, local: LocalDifference, predicted: Written | None, ignored: Ignored) -> Verdict:
    hides_a_change = bool(ignored) and compare_locally(desired, live, Ignored()).declared != local.declared
    changes = conclude(local, live, predicted.body if predicted else None, ignored)
    if not predicted:
        return Verdict(changes, hides_a_change)
    return Verdict(changes, hides_a_change, predicted.unknown_fields, rewritten=rewritten(local, live, changes))


def _hash(body: Json) -> int:
    return hash(pack(declarable(body)))
