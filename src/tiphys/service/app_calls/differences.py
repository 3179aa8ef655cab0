"""An app's manifests beside its live objects, for `argocd app diff` and `argocd app manifests`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tiphys.engine.comparison import Comparison, ResourceState
from tiphys.engine.hearsay import is_up_to_date
from tiphys.engine.managed_namespace import namespace_key
from tiphys.engine.normal_form import declarable
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json, ResourceKey, dig, without_empty
from tiphys.model.packed import unpack
from tiphys.model.source import revisions_in
from tiphys.service.activity import ResourceFilter
from tiphys.service.app_calls.look_alike import annotated, as_live, look_alike
from tiphys.service.app_calls.showing import HIDDEN_OTHER, as_text, shown_object
from tiphys.service.comparing import desired_manifests
from tiphys.service.installation import read_installation
from tiphys.service.resources import listed_objects
from tiphys.service.session import Session


class _Pair(NamedTuple):
    """All masked."""

    key: ResourceKey
    manifest: Json | None
    live: Json | None
    stand_in: Json | None
    differs: bool


async def manifests(session: Session, app: Application, revisions: tuple[str, ...]) -> list[str]:
    return [as_text(shown_object(body)) for body in await desired_manifests(session, app, revisions)]


async def managed_resources(session: Session, app: Application, wanted: ResourceFilter) -> list[Json]:
    comparison = await _compare(session, app)
    if not comparison.errors:
        return [_row(pair) for pair in _pairs(comparison) if wanted.matches(pair.key)]
    problem = mask_text("; ".join(comparison.errors))
    if not (live := await listed_objects(session, app)):
        raise TiphysError(problem)
    # The commands that act on live objects go on working. Those that read the manifest stop, and quote this.
    unknown = {"targetState": as_text({"error": problem})}
    shown = {key: shown_object(body) for key, body in live.items() if wanted.matches(key)}
    return [_row(_Pair(key, None, body, body, differs=False)) | unknown for key, body in shown.items()]


async def server_side_diff(
    session: Session, app: Application, keys: Sequence[ResourceKey], texts: Sequence[str]
) -> Json:
    """The caller's manifests are only compared with our stand-ins, and never sent to the cluster."""
    if len(keys) != len(texts):
        raise TiphysError("each of liveResources needs one of targetManifests")
    comparison = await _compare(session, app)
    if comparison.errors:
        raise TiphysError("; ".join(comparison.errors))
    pairs, items = {pair.key: pair for pair in _pairs(comparison)}, []
    for key, manifest in zip(keys, map(_manifest_in, texts), strict=True):
        pair = pairs.get(key, _Pair(key, None, None, None, differs=False))
        states = {"liveState": as_text(pair.stand_in), "targetState": as_text(manifest)}
        modified = pair.differs if manifest == pair.manifest else manifest != pair.stand_in
        items.append(without_empty(key._asdict() | states | {"modified": modified}))
    return {"items": items, "modified": any("modified" in item for item in items)}


def _manifest_in(text: str) -> Json | None:
    try:
        body = Fields(unpack(text or "null"), "a target manifest").raw
    except ValueError:
        raise TiphysError("a target manifest is not valid JSON") from None
    return shown_object(body) if body else None


async def _compare(session: Session, app: Application) -> Comparison:
    """At the commit that the status is about: a newer one would show a difference in an app that is Synced."""
    comparer, subject = (await read_installation(session)).for_app(app)
    revisions = revisions_in(app.section("status", "sync")) if is_up_to_date(app) else ()
    return await comparer.compare(subject, revisions=revisions)


def _pairs(comparison: Comparison) -> Iterator[_Pair]:
    yield from (_pair(state) for state in comparison.resources if state.is_compared)
    app = comparison.app
    key = namespace_key(app.destination_namespace)
    if comparison.namespace_differs and all(state.key != key for state in comparison.resources):
        manifest = {"apiVersion": "v1", "kind": key.kind, "metadata": {"name": key.name, **app.spec.namespace_metadata}}
        live = found.body if (found := (comparison.live or {}).get(key)) else None
        paths = [("metadata", "labels"), ("metadata", "annotations")]
        yield _Pair(key, manifest, live, live and look_alike(manifest, declarable(live), paths), differs=True)


def _pair(state: ResourceState) -> _Pair:
    manifest = shown_object(state.target.body) if state.target else None
    if not state.live:
        return _Pair(state.key, manifest, None, None, differs=True)
    live = state.live.body
    if manifest:
        changed = [change.path for change in state.verdict.changes]
        stand_in = look_alike(manifest, shown_object(declarable(live), HIDDEN_OTHER), changed)
    elif state.makes_app_differ:
        stand_in = shown_object(declarable(live))
    else:  # IgnoreExtraneous: the client passes over nothing but hooks
        stand_in = annotated(shown_object(declarable(live)), "argocd.argoproj.io/hook", "Sync")
    return _Pair(state.key, manifest, shown_object(live), stand_in, state.makes_app_differ)


def _row(pair: _Pair) -> Json:
    key, manifest, live, stand_in, differs = pair
    predicted = manifest
    if manifest and live and stand_in:
        stand_in, predicted = as_live(stand_in, manifest, live), as_live(manifest, manifest, live)
    states = {
        "targetState": manifest,
        "liveState": live,
        "normalizedLiveState": stand_in,
        "predictedLiveState": predicted,
    }
    return without_empty(
        key._asdict()
        | {name: as_text(body) for name, body in states.items()}
        | {"resourceVersion": dig(live, "metadata", "resourceVersion"), "modified": differs}
    )
