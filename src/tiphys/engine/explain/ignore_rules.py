"""ignoreDifferences rules that ignore nothing."""

import re
from collections.abc import Iterator

from tiphys.engine.changes import Change
from tiphys.engine.comparison import ResourceState
from tiphys.engine.explain.phrases import both_values, ignore_block, lines, listed
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.ignore import Ignored
from tiphys.engine.ignoring import pointer
from tiphys.model.finding import INFO, WARNING, Finding
from tiphys.model.ignore_rule import IgnoreRule


def ignore_rule_findings(snapshot: Snapshot) -> Iterator[Finding]:
    """A rule of argocd-cm is for every app, so it may well have no use in this one."""
    states = [state for state in snapshot.comparison.resources if state.is_compared]
    if not snapshot.comparison.desired or not any(state.verdict.changes for state in states):
        return
    for rule in (rule for rule in snapshot.ignore_rules if rule.where.startswith("spec.")):
        covered = [state for state in states if rule.covers(state.key)]
        if covered and any(_hides_something(rule, state) for state in covered):
            continue
        alike = [one for one in states if rule.kind.lower() in (one.key.kind.lower(), f"{one.key.kind.lower()}s")]
        meant = next((state for state in covered or alike if state.verdict.changes), None)
        yield _unused(snapshot, rule, meant, is_covering=bool(covered))


def _hides_something(rule: IgnoreRule, state: ResourceState) -> bool:
    """A manager that has written nothing yet may still come."""
    if rule.expressions and (state.verdict.ignores_a_change or not _aimed_at(rule, state)):
        return True  # only running them would tell
    if rule.managers and not state.verdict.changes:
        return True
    ignored = Ignored(rule.pointers, rule.managers)
    bodies = [holder.body for holder in (state.live, state.target) if holder]
    return any(ignored.removed_from(body, (), bodies[0]) != body for body in bodies)


def _aimed_at(rule: IgnoreRule, state: ResourceState) -> list[Change]:
    """The differences whose field is named much like one in the rule."""
    stems = {re.split(r"\W+", text.rstrip('"]'))[-1].lower()[:5] for text in (*rule.pointers, *rule.expressions)}
    return [one for one in state.verdict.changes if re.split(r"\W+", pointer(one.path))[-1].lower()[:5] in stems]


def _unused(snapshot: Snapshot, rule: IgnoreRule, meant: ResourceState | None, *, is_covering: bool) -> Finding:
    selector = ", ".join(
        f"{name} {getattr(rule, name)!r}"
        for name in ("group", "kind", "namespace", "name")
        if getattr(rule, name) or name == "group"
    )
    named = listed((*rule.pointers, *rule.managers, *rule.expressions))
    problem = f"nothing in what it covers matches {named}" if is_covering else f"no resource has {selector}"
    summary, evidence = (
        f"The rule {rule.where} ignores nothing: {problem}.",
        [f"It is for {selector}, and names {named}."],
    )
    if not meant:
        return Finding("UnusedIgnoreRule", INFO, snapshot.app.key, summary, tuple(evidence), "Correct or remove it.")
    aimed_at = _aimed_at(rule, meant)
    changes = aimed_at or list(meant.verdict.changes)
    evidence += (f"{meant.key}, in the group {meant.key.group!r}, still differs: {both_values(one)}" for one in changes)
    fix = lines(
        "If it was meant for this difference, write it as:",
        ignore_block(snapshot.app, meant.key, [one.path for one in changes], rule.where),
    )
    severity = WARNING if aimed_at or not rule.pointers else INFO
    return Finding("UnusedIgnoreRule", severity, meant.key, summary, tuple(evidence), fix)
