"""Turning edits in the cluster into the smallest commit that keeps them. This part only reads."""

from collections.abc import Sequence
from typing import NamedTuple

from tiphys.controller.comparer import Comparer
from tiphys.controller.world import Subject, World
from tiphys.engine.changes import Change
from tiphys.engine.comparison import Comparison
from tiphys.engine.edits import additions
from tiphys.engine.ignore import Ignored
from tiphys.kube.errors import ApiError
from tiphys.kube.logbooks import read_logbook
from tiphys.model.application import Application
from tiphys.model.logbook import Logbook, LogbookUnreadable
from tiphys.model.objects import GroupKind, ResourceKey, dig
from tiphys.service.adoption.bench import Bench
from tiphys.service.adoption.hotfixes import CannotAdopt, Chooser, Hotfix
from tiphys.service.adoption.proof import Render
from tiphys.service.adoption.proposal import Proposal
from tiphys.service.adoption.search import Search
from tiphys.service.adoption.values import NoSuchPlace
from tiphys.service.adoption.wanted import with_change
from tiphys.service.installation import read_installation
from tiphys.service.session import Session
from tiphys.sources.remotes import Resolver
from tiphys.sources.renderer import Order

_AUTOSCALER = GroupKind("autoscaling", "HorizontalPodAutoscaler")


class AdoptionPatch(NamedTuple):
    patch: str
    adopted: list[str]
    notes: list[str]


async def adoption_patch(session: Session, app: Application) -> AdoptionPatch:
    """For the API, where no Secret value that Git holds may show, even as context."""
    proposal = await propose_adoption(session, app)
    text = proposal.patch.decode(errors="replace")
    is_clean = text.replace("\r\n", "\n") == proposal.masked_patch
    masked = [] if is_clean else ["a Secret's value is masked in the patch, so `git apply` will refuse it"]
    return AdoptionPatch(text if is_clean else proposal.masked_patch, proposal.adopted, proposal.notes + masked)


async def propose_adoption(session: Session, app: Application) -> Proposal:
    """Raises CannotAdopt if there is nothing to adopt, or if a render does not prove the whole commit."""
    installed = await read_installation(session)
    comparer, subject = installed.for_app(app)
    comparison = await comparer.compare(subject)
    if comparison.errors:
        raise CannotAdopt("; ".join(comparison.errors))
    logbook, notes = await _logbook(session, app)
    added = await _additions(comparer, subject, comparison)
    chooser = Chooser(comparison, logbook, added, await _autoscaled(comparer.world, comparison))
    hotfixes = chooser.choose()
    notes += (f"left out {reason}" for reason in dict.fromkeys(chooser.left_out))
    bench = await _bench(comparer.world, comparer, subject, comparison)
    parts = await bench.render({})
    before = bench.objects(part.manifests for part in parts)
    search = Search(bench, parts, before, _wanted(before, hotfixes, comparison))
    await search.run()
    if not bench.texts:
        problem = f"nothing to adopt: {app.name} has no edit, live or reverted, that Git lacks and can take"
        raise CannotAdopt("\n  ".join([problem, *notes]))
    return Proposal.of(bench, hotfixes, notes + search.notes, chooser.secrets)


async def _logbook(session: Session, app: Application) -> tuple[Logbook, list[str]]:
    """Live edits can be adopted without it."""
    try:
        return await read_logbook(session.client, app), []
    except (ApiError, LogbookUnreadable) as error:
        return Logbook(), [f"reverted edits are unknown: {error}"]


async def _additions(
    comparer: Comparer, subject: Subject, comparison: Comparison
) -> dict[ResourceKey, Sequence[Change]]:
    found: dict[ResourceKey, Sequence[Change]] = {}
    for state in comparison.resources:
        if state.live and state.target and state.is_compared and state.live.app in ("", subject.app.name):
            desired, live = state.target.body, state.live.body
            rules = Ignored.for_resource(state.key, subject.ignore_rules)
            ignored = await comparer.verdicts.with_selections(rules, desired, live)
            known = {change.path for change in state.verdict.changes}  # which may be news in Git
            found[state.key] = [one for one in additions(desired, live, ignored) if one.path not in known]
    return found


async def _autoscaled(world: World, comparison: Comparison) -> set[tuple[str, ...]]:
    found: set[tuple[str, ...]] = set()
    served = world.discovery.preferred.get(_AUTOSCALER)
    for namespace in {state.key.namespace for state in comparison.resources if state.key.namespace}:
        try:
            scalers = await world.client.items(served.path(namespace)) if served else []
        except ApiError:  # the name of the field's manager usually tells as much
            continue
        targets = (dig(scaler, "spec", "scaleTargetRef") or {} for scaler in scalers)
        found.update((str(target.get("kind")), namespace, str(target.get("name"))) for target in targets)
    return found


async def _bench(world: World, comparer: Comparer, subject: Subject, comparison: Comparison) -> Bench:
    """At the commits that were compared."""
    app = subject.app
    order = Order(subject.request, app.spec.sources, comparison.revisions, world.capabilities)
    resolver = Resolver(world.remotes, subject.logins, app.name, app.project, 0, subject.may_read)
    return Bench(world, subject, comparer.renderer, resolver, order, await comparer.renderer.resolve(order, resolver))


def _wanted(before: Render, hotfixes: Sequence[Hotfix], comparison: Comparison) -> Render:
    wanted = dict(before)
    for hotfix in hotfixes:
        live = (comparison.live or {}).get(hotfix.key)
        try:
            declared = wanted[hotfix.key, 0]
            body = with_change(declared.body, hotfix.change, live.body if live else None)
        except (NoSuchPlace, KeyError):
            raise CannotAdopt(f"cannot adopt {hotfix}: Git no longer has what was edited") from None
        wanted[hotfix.key, 0] = declared._replace(body=body)
    return wanted
